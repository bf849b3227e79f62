#pragma once

#include <memory>

#include "conformance/target/target.h"

namespace softrvt::conformance {

// Any RoCEv2 device, in real time. Verbs go to the agent at `host_and_port`, and packets to port
// 4791 of the same address. Throws TargetError.
std::unique_ptr<Target> ConnectToAgent(const std::string& host_and_port);

}  // namespace softrvt::conformance
