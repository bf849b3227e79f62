// The QP in a process other than its home. It copies the home's state, executes the requests that
// the home passes on, and sends its answers back there to leave from the QP's port.
#pragma once

#include "provider/xrc/target.h"

namespace softrvt::provider::xrc {

class Replica final : public Target {
 public:
  Replica(Device& device, rvt::Qpn qpn, rvt::Xrcd domain)
      : Target(device, {.qpn = qpn, .type = rvt::QpType::kXrc, .xrcd = domain}) {}

  void Follow(const Message& from_home);
  void Relay(const rvt::OutgoingPacket& response);

  bool is_home() const override { return false; }
  void OnAsyncEvent(rvt::AsyncEvent event) override { events_.push_back(event); }
  void OnMessage(Channel& from, const Message& message, rvt::Bytes packet) override;
  void OnHangUp(Channel& channel) override;
  void OnState(const rvt::QpAttributes& attributes) override;
  bool is_busy() const override { return !reported_rest_ || NextDeadline() != rvt::kNever; }
  rvt::Time NextDeadline() const override;
  void Run() override;
  bool is_needed() const override { return home_ || !handles().empty(); }

 private:
  void Report();
  void GiveUp();
  Message Say(Message::Kind kind) const;

  Channel* home_ = nullptr;
  rvt::Time give_up_at_ = rvt::kNever;  // once the home is gone
  uint64_t version_ = 0;
  uint64_t resets_ = 0;
  bool following_ = false;  // so the change of state is not our own

  uint64_t serial_ = 0;
  // What the home has yet to hear.
  bool progressed_ = false;
  bool reported_rest_ = true;
  bool failed_ = false;
  std::vector<rvt::AsyncEvent> events_;
};

}  // namespace softrvt::provider::xrc
