// What a ladder says about an event.
#pragma once

#include "trace/view/event.h"

namespace softrvt::trace {

// A run of `count` packets, such as "WRITE_FIRST..WRITE_LAST psn 4..11 x8".
std::string DescribePackets(const Event& first, const Event& last, size_t count);
std::string DescribeFault(const Event& fault);  // "held 5 ms"
std::string Describe(const Event& event);
std::string DescribeQp(uint32_t qp);  // as the stock programs print one; empty for none

}  // namespace softrvt::trace
