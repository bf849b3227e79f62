#pragma once

#include <memory>
#include <vector>

#include "net/fault/injector.h"
#include "provider/link/link.h"

namespace softrvt::provider {

// Applies a fault plan to what is sent over another link.
class FaultyLink final : public Link, private net::FaultListener {
 public:
  FaultyLink(std::unique_ptr<Link> inner, const net::FaultPlan& plan)
      : inner_(std::move(inner)), injector_(plan, this) {}

  void SetListener(net::FaultListener* listener) { listener_ = listener; }

  // Packets that are held back leave in a Send at or after this time, which may have no others.
  rvt::Time NextDeadline() const { return injector_.NextDeadline(); }

  void Send(std::span<const rvt::OutgoingPacket> packets) override;
  void Drain() override;
  bool Receive(PacketSink& sink) override;

  int OpenPort(uint16_t port) override { return inner_->OpenPort(port); }
  void ClosePort(uint16_t port) override;
  int descriptor() const override { return inner_->descriptor(); }
  void Favour(uint16_t port) override { inner_->Favour(port); }
  int favourite_descriptor() const override { return inner_->favourite_descriptor(); }
  size_t max_packet_bytes() const override { return inner_->max_packet_bytes(); }
  bool fragments() const override { return inner_->fragments(); }
  size_t receive_buffer_bytes() const override { return inner_->receive_buffer_bytes(); }
  rvt::Time Now() override { return inner_->Now(); }
  uint64_t Random() override { return inner_->Random(); }
  void OnIdle(rvt::Time deadline) override { inner_->OnIdle(deadline); }

 private:
  void OnFault(const rvt::OutgoingPacket& packet, const net::Fault& fault) override;

  std::unique_ptr<Link> inner_;
  net::Injector injector_;
  net::FaultListener* listener_ = nullptr;
  std::vector<rvt::OutgoingPacket> outgoing_;
};

}  // namespace softrvt::provider
