#pragma once

#include <memory>

#include "provider/link/link.h"

namespace softrvt::provider {

struct ShmOptions {
  rvt::IpAddress address = rvt::IpAddress::V4(127, 0, 0, 1);
  size_t ring_bytes = 2 << 20;  // rounded down to a power of two
};

// One ring of shared memory for each port that it sends to, among one user's processes on one
// machine. Null, with errno set, on failure.
std::unique_ptr<Link> MakeShmLink(const ShmOptions& options);

}  // namespace softrvt::provider
