#pragma once

#include <memory>
#include <string>

#include "provider/link/link.h"

namespace softrvt::provider {

// One libfabric datagram endpoint for each port. It loads libfabric, which nothing else needs.
// `provider` is libfabric's name for one, such as "udp". On failure it returns null, sets errno,
// and says in `error` what to do.
std::unique_ptr<Link> MakeFabricLink(const rvt::IpAddress& address, const std::string& provider,
                                     std::string& error);

}  // namespace softrvt::provider
