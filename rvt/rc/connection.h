#pragma once

#include "rvt/rc/extension.h"
#include "rvt/rc/requester.h"
#include "rvt/rc/responder.h"

namespace softrvt::rvt {

// The service of one RC or XRC QP: a requester, a responder, and perhaps an extension.
class Connection final : public Service {
 public:
  Connection(Qp& owner, std::shared_ptr<Window> to_peer, std::shared_ptr<Window> from_peer,
             Budget& device_sink_budget, Extension* device_extension);

  Reception Receive(const Packet& packet, const IncomingPacket& raw, bool first_of_batch) override;
  bool Build(PacketWriter& writer) override;
  void OnReadyToSend(QpState before) override;
  void OnPosted() override { requester.OnPosted(); }
  void SayFarewell(PacketWriter& writer) override;
  void Stop() override;
  bool StillNeeds(MrId mr) override { return responder.ack_queue().StillNeeds(mr); }
  void QueryPsns(QpAttributes& attributes) const override;
  ResponderProgress Progress() override { return responder.Progress(); }
  void GoOnFrom(const ResponderProgress& progress) override { responder.GoOnFrom(progress); }
  std::string DescribeWait() const override;

  Header NewHeader(Psn psn) const {
    return {.transport = transport_,
            .opfn = shows_opfn_bit_,
            .destination = qp.attributes.destination_qpn,
            .psn = psn.wire()};
  }
  void Send(PacketWriter& writer, const PacketTag& tag) const {
    writer.Finish(qp.attributes.route, tag);
  }

  Qp& qp;
  const std::shared_ptr<Window> window;
  const std::shared_ptr<Window> inbound_window;
  Budget& sink_budget;
  AdaptiveRecovery adaptive;
  Requester requester;
  Responder responder;
  const std::unique_ptr<QpExtension> extension;

 private:
  const Transport transport_;
  const bool shows_opfn_bit_;
  bool has_seen_opfn_bit_ = false;
};

}  // namespace softrvt::rvt
