// A device's XRC domains and XRC_RECV QPs, which it shares with the same user's other processes.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "provider/xrc/domains.h"
#include "provider/xrc/target.h"

namespace softrvt::provider::xrc {

class Sharing final : public Component, Detour, Exchange::Receiver, rvt::Observer {
 public:
  explicit Sharing(Device& device);

  // These need the device's lock. Those that return an int return 0 or an errno.
  Domains& domains() { return domains_; }
  // Takes a number for an SRQ or a QP from among the QPNs, where other processes can find it.
  int Allocate(rvt::Xrcd domain, rvt::Qpn& number);
  Target* Create(const rvt::QpInit& init);
  void Release(Target& target, EventTarget& handle);
  void CatchUp() override { exchange_.Drain(); }

  // These may wait for another process, so they must be called without the lock.
  int Open(rvt::Xrcd domain, rvt::Qpn qpn, EventTarget& handle, Target*& target);
  int Query(Target& replica, Settings& settings);
  int Modify(Target& replica, const Settings& wanted);

 private:
  Sharing(Device& device, uint64_t scope);

  Target* Find(rvt::Qpn qpn) const;
  Target* Add(std::unique_ptr<Target> target);  // null if its number is taken
  Target* ReplicaFor(const Message& from_home);
  int Call(Message& message);
  void RunBusyTargets();
  void RetireIfUnneeded(rvt::Qpn qpn);

  bool TakeIncoming(const rvt::IncomingPacket& packet) override;
  void TakeOutgoing(const rvt::OutgoingPacket& packet) override;
  void OnMessage(Channel& from, const Message& message, rvt::Bytes packet) override;
  void OnHangUp(Channel& channel) override;
  void OnBatchEnd() override { RunBusyTargets(); }
  void OnQpState(rvt::Qpn qpn, rvt::QpState before, const rvt::QpAttributes& now) override;
  rvt::Time NextDeadline() const override;
  void RunTimers() override;

  Device& device_;
  Domains domains_;
  Exchange exchange_;
  uint16_t own_port_ = 0;  // at which homes reach us
  std::map<rvt::Qpn, std::unique_ptr<Target>> targets_;
  std::set<rvt::Qpn> busy_;
  std::set<rvt::Qpn> unneeded_;
};

}  // namespace softrvt::provider::xrc
