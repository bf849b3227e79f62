// Cuts a SEND or WRITE into packets, for every transport.
#pragma once

#include "rvt/core/qp.h"

namespace softrvt::rvt {

inline uint32_t PacketsFor(uint32_t length, uint32_t packet_bytes) {
  return length <= packet_bytes ? 1 : (length - 1) / packet_bytes + 1;
}

// Sends the packet that starts `offset` bytes into a WQE's message, or returns false if its memory
// cannot be read. The caller has filled in the parts of `header` that belong to the transport.
bool BuildMessagePacket(PacketWriter& writer, Qp& qp, SendQueue::Index wqe, uint32_t offset,
                        Header& header, bool retransmission);

}  // namespace softrvt::rvt
