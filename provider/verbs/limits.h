// What the devices advertise and enforce.
#pragma once

#include <cstdint>

#include "rvt/verbs.h"
#include "topology/adapter.h"

namespace softrvt::provider::verbs {

// Set as the provider loads, before any verb.
inline constinit topology::Adapter adapter;

inline constexpr uint32_t kMaxSges = 32;
static_assert(topology::Adapter().max_sge == kMaxSges &&
              topology::Adapter().max_srq_sge == kMaxSges);
static_assert(topology::Adapter().max_qp_rd_atom == rvt::kMaxRdAtomic &&
              topology::Adapter().max_qp_init_rd_atom == rvt::kMaxRdAtomic);
static_assert(topology::Adapter().max_msg_sz == rvt::kMaxMessageBytes);

inline constexpr uint8_t kPort = 1;

}  // namespace softrvt::provider::verbs
