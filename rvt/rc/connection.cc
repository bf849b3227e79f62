#include "rvt/rc/connection.h"

namespace softrvt::rvt {

Connection::Connection(Qp& owner, std::shared_ptr<Window> to_peer,
                       std::shared_ptr<Window> from_peer, Budget& device_sink_budget,
                       Extension* device_extension)
    : qp(owner),
      window(std::move(to_peer)),
      inbound_window(std::move(from_peer)),
      sink_budget(device_sink_budget),
      adaptive(qp.env.config),
      requester(*this),
      responder(*this),
      extension(device_extension != nullptr ? device_extension->Attach(*this) : nullptr),
      transport_(qp.init.type == QpType::kXrc ? Transport::kXrc : Transport::kRc),
      shows_opfn_bit_(extension != nullptr && extension->ShowsOpfnBit()) {}

Reception Connection::Receive(const Packet& packet, const IncomingPacket&, bool first_of_batch) {
  const Header& header = packet.header;
  if (header.transport == Transport::kVendor) return extension->Receive(packet);
  if (header.opfn && shows_opfn_bit_ && !std::exchange(has_seen_opfn_bit_, true))
    extension->OnOpfnBit();
  if (header.info().family == Family::kResponse) {
    requester.Receive(packet);
  } else if (transport_ == Transport::kXrc && qp.init.xrcd == Xrcd{}) {
    return DropCause::kWrongTransport;  // RC-108
  } else {
    responder.Receive(packet, first_of_batch);
  }
  return std::nullopt;
}

// RC-20, TID-34. Nothing more urgent comes up during a step, but any step may fail the QP.
bool Connection::Build(PacketWriter& writer) {
  bool may_go_on = true;
  const auto exhaust = [&](auto step) {
    for (bool built = true; may_go_on && built;) {
      built = step();
      may_go_on = qp.takes_packets() && (!built || writer.has_room());
    }
  };
  if (extension != nullptr) exhaust([&] { return extension->BuildUrgent(writer); });
  exhaust([&] { return responder.Build(writer); });
  exhaust([&] { return requester.Build(writer); });
  if (extension != nullptr) exhaust([&] { return extension->BuildBulk(writer); });
  if (!may_go_on) return qp.takes_packets();

  requester.OnNothingToSend();
  if (extension != nullptr) extension->OnNothingToSend();
  return false;
}

void Connection::OnReadyToSend(QpState before) {
  if (before == QpState::kRtr) requester.Start(qp.attributes.sq_psn);
  if (extension != nullptr) extension->OnReadyToSend();
}

void Connection::SayFarewell(PacketWriter& writer) {
  responder.SayFarewell(writer);
  if (extension != nullptr) extension->SayFarewell(writer);
}

void Connection::Stop() {
  if (extension != nullptr) extension->Stop();
  requester.Stop();
  responder.Stop();
}

void Connection::QueryPsns(QpAttributes& attributes) const {
  attributes.rq_psn = responder.r_psn().wire();
  if (attributes.state > QpState::kRtr) attributes.sq_psn = requester.s_next_psn().wire();
}

std::string Connection::DescribeWait() const {
  const std::string own = requester.DescribeWait();
  const std::string more = extension != nullptr ? extension->DescribeWait() : "";
  return own.empty() || more.empty() ? own + more : own + "; " + more;
}

}  // namespace softrvt::rvt
