// The QP in the process that has its port. Each request is executed by the process whose SRQ it
// names, since no other can reach that memory. One process has the turn at a time, and passes it on
// only when it has sent all its answers, so the requester sees a single responder (RC-110).
#pragma once

#include <deque>

#include "provider/xrc/target.h"

namespace softrvt::provider::xrc {

class Home final : public Target {
 public:
  Home(Device& device, Exchange& exchange, const rvt::QpInit& init)
      : Target(device, init), exchange_(exchange) {}

  // False if the request is for this process's engine, now.
  bool Take(const rvt::IncomingPacket& request, rvt::Srqn srq);

  bool is_home() const override { return true; }
  void OnAsyncEvent(rvt::AsyncEvent event) override;
  void OnMessage(Channel& from, const Message& message, rvt::Bytes packet) override;
  void OnHangUp(Channel& channel) override;
  void OnState(const rvt::QpAttributes& attributes) override;
  bool is_busy() const override { return !held_.empty(); }
  rvt::Time NextDeadline() const override;
  void Run() override;
  bool is_needed() const override;
  void Retire() override;

 private:
  struct Follower {  // a process with a replica
    Channel* channel = nullptr;
    uint32_t handles = 0;
  };
  struct HeldRequest {
    std::vector<uint8_t> bytes;
    rvt::Route route;
    rvt::Srqn srq{};
  };
  enum class Outcome { kOurs, kTaken, kMustWait };

  Outcome Dispatch(const rvt::IncomingPacket& request, rvt::Srqn srq);
  bool IsTurnOver() const { return executor_ ? executor_at_rest_ : progress().at_rest; }
  Follower& FollowerAt(Channel& channel);
  int CountHandles(uint16_t caller, int change);  // returns 0 or an errno
  void Transmit(rvt::Bytes response, const rvt::Route& route) const;
  void OnProgress(const Message& report);
  void Answer(Channel& caller, int error) const;
  Message Say(Message::Kind kind) const;

  Exchange& exchange_;
  std::vector<Follower> followers_;
  rvt::QpAttributes attributes_;  // as of the last change
  uint64_t version_ = 0;
  uint64_t resets_ = 0;
  bool established_ = false;
  bool warned_ = false;

  Channel* executor_ = nullptr;  // whose turn it is; null for our own
  bool executor_at_rest_ = true;
  uint64_t serial_ = 0;
  uint64_t first_serial_of_turn_ = 0;
  std::deque<HeldRequest> held_;  // until the turn is over
};

}  // namespace softrvt::provider::xrc
