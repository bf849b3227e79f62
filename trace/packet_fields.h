// What a trace says about a packet, whether it is a standard or a TID RDMA one.
#pragma once

#include "tid/wire.h"

namespace softrvt::trace {

struct PacketFields {
  const char* opcode = nullptr;
  const char* cm_message = nullptr;  // "REQ", for a connection manager's datagram
  rvt::Qpn destination{};            // the real QP, also for a TID packet
  rvt::Qpn source{};                 // only UD packets have one
  bool response = false;
  bool ack_request = false;
  size_t payload_bytes = 0;  // of the user's data
  std::optional<uint32_t> psn;
  std::optional<tid::FlowPsn> flow_psn;
  std::optional<rvt::Aeth> aeth;
  std::optional<rvt::Reth> target;
};

// Empty if the packet is malformed.
std::optional<PacketFields> FieldsOf(rvt::Bytes bytes);

}  // namespace softrvt::trace
