// The verbs and rdma_cm calls that a `fail` rule can name.
#pragma once

#include <span>

namespace softrvt::net {

struct Call {
  const char* name;
  int usual_error;  // how it most often fails on Linux
};

std::span<const Call> AllCalls();

}  // namespace softrvt::net
