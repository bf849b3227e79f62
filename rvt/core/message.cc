#include "rvt/core/message.h"

namespace softrvt::rvt {
namespace {

Opcode OpcodeOf(Operation operation, bool first, bool last) {
  using enum Opcode;
  if (!last && IsSend(operation)) return first ? kSendFirst : kSendMiddle;
  if (!last) return first ? kWriteFirst : kWriteMiddle;
  switch (operation) {
    case Operation::kSendWithImmediate:
      return first ? kSendOnlyWithImmediate : kSendLastWithImmediate;
    case Operation::kSendWithInvalidate:
      return first ? kSendOnlyWithInvalidate : kSendLastWithInvalidate;
    case Operation::kWrite:
      return first ? kWriteOnly : kWriteLast;
    case Operation::kWriteWithImmediate:
      return first ? kWriteOnlyWithImmediate : kWriteLastWithImmediate;
    default:
      return first ? kSendOnly : kSendLast;
  }
}

}  // namespace

bool BuildMessagePacket(PacketWriter& writer, Qp& qp, SendQueue::Index index, uint32_t offset,
                        Header& header, bool retransmission) {
  const Wqe& wqe = qp.sends[index];
  const SendRequest& request = wqe.request;
  const uint32_t size = std::min(wqe.length - offset, qp.attributes.mtu);
  const bool last = offset + size == wqe.length;
  header.opcode = OpcodeOf(request.operation, offset == 0, last);
  header.solicited = last && request.solicited && ConsumesReceive(request.operation);
  header.reth = {request.remote_address, request.rkey, wqe.length};
  header.immediate = header.info().ieth ? Raw(request.invalidate) : request.immediate;

  const bool from_start = retransmission && qp.env.Planted(Mutant::kRestartSgeFromStart);
  const Route& route = qp.init.type == QpType::kUd ? wqe.destination.route : qp.attributes.route;
  const MutableBytes payload = writer.Begin(header, size);
  uint32_t* icrc = writer.IcrcBefore(payload, route);
  if (!qp.sends.ReadPayload(wqe, from_start ? 0 : offset, payload, icrc)) return false;
  const PacketKind kind = IsSend(request.operation) ? PacketKind::kSend : PacketKind::kWrite;
  writer.Finish(route, qp.TagRequest(kind, index, offset, last, retransmission));
  return true;
}

}  // namespace softrvt::rvt
