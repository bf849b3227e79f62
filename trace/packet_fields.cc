#include "trace/packet_fields.h"

#include "rvt/cm/mad.h"

namespace softrvt::trace {
namespace {

PacketFields StandardFields(const rvt::Packet& packet) {
  const rvt::Header& header = packet.header;
  const rvt::OpcodeInfo& info = header.info();
  PacketFields fields{.opcode = info.name,
                      .destination = header.destination,
                      .source = header.source,
                      .response = info.family == rvt::Family::kResponse,
                      .ack_request = header.ack_request,
                      .payload_bytes = packet.payload.size(),
                      .psn = header.psn};
  if (header.destination == rvt::kManagementQpn) {
    if (const auto message = rvt::cm::Decode(packet.payload)) fields.cm_message = Name(*message);
  }
  if (info.aeth) fields.aeth = header.aeth;
  if (info.reth) fields.target = header.reth;
  if (info.atomic_eth && header.reth.address != tid::kOpfnAddress) {
    fields.target = {header.reth.address, header.reth.rkey, sizeof(uint64_t)};
  }
  return fields;
}

PacketFields TidFields(const tid::Packet& packet) {
  const tid::Header& header = packet.header;
  PacketFields fields{.opcode = Name(header.opcode),
                      .destination = header.verbs_qp,
                      .ack_request = header.ack_request};
  switch (header.opcode) {
    using enum tid::Opcode;
    case kReadRequest:
      fields.flow_psn = header.flow_psn;
      [[fallthrough]];
    case kWriteRequest:
      fields.psn = header.psn;
      fields.target = header.reth;
      break;
    case kWriteResponse:
      fields.psn = header.psn;
      fields.flow_psn = header.flow_psn;
      fields.aeth = header.aeth;
      break;
    case kReadResponse:
    case kAck:
      fields.psn = header.verbs_psn;
      fields.aeth = header.aeth;
      [[fallthrough]];
    case kWriteData:
    case kWriteDataLast:
    case kResync:
      fields.flow_psn = tid::FlowPsn(header.psn);
      fields.payload_bytes = packet.payload.size();
  }
  fields.response = fields.aeth.has_value();
  return fields;
}

}  // namespace

std::optional<PacketFields> FieldsOf(rvt::Bytes bytes) {
  const std::optional<rvt::Packet> packet = rvt::ParsePacket(bytes);
  if (!packet) return std::nullopt;
  if (packet->header.transport != rvt::Transport::kVendor) return StandardFields(*packet);
  const std::optional<tid::Packet> tid_packet = tid::ParsePacket(*packet);
  return tid_packet ? std::optional(TidFields(*tid_packet)) : std::nullopt;
}

}  // namespace softrvt::trace
