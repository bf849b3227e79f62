#include "provider/link/faulty_link.h"

namespace softrvt::provider {
namespace {

class DeafSink final : public PacketSink {
  void OnPackets(std::span<const rvt::IncomingPacket>) override {}
  void OnUnreachable(const rvt::Route&, rvt::Bytes) override {}
};

}  // namespace

void FaultyLink::Send(std::span<const rvt::OutgoingPacket> packets) {
  outgoing_.assign(packets.begin(), packets.end());
  inner_->Send(injector_.Apply(outgoing_, Now()));
}

void FaultyLink::Drain() {
  inner_->Send(injector_.Flush());
  inner_->Drain();
}

bool FaultyLink::Receive(PacketSink& sink) {
  DeafSink deaf;
  return inner_->Receive(injector_.BlocksIncoming(Now()) ? deaf : sink);
}

void FaultyLink::ClosePort(uint16_t port) {
  Drain();  // held packets may be from this port, and could not leave later
  inner_->ClosePort(port);
}

void FaultyLink::OnFault(const rvt::OutgoingPacket& packet, const net::Fault& fault) {
  if (listener_) listener_->OnFault(packet, fault);
}

}  // namespace softrvt::provider
