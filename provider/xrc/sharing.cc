#include "provider/xrc/sharing.h"

#include <unistd.h>

#include <cerrno>
#include <functional>

#include "net/fault/random.h"
#include "provider/link/socket_address.h"
#include "provider/log.h"
#include "provider/xrc/home.h"
#include "provider/xrc/replica.h"
#include "rvt/wire/header.h"

namespace softrvt::provider::xrc {
namespace {

using enum Message::Kind;

uint64_t ScopeOf(const Device& device) {
  const std::string name = device.board_file() + " " + TextOf(device.first_address());
  return net::Random::From({geteuid(), std::hash<std::string>()(name)}).Next();
}

}  // namespace

Sharing::Sharing(Device& device) : Sharing(device, ScopeOf(device)) {}

Sharing::Sharing(Device& device, uint64_t scope)
    : device_(device),
      domains_(scope, device.board_file()),
      exchange_(device, "softrvt-xrc" + std::to_string(kLayout) + "-" + std::to_string(scope),
                *this) {
  device.engine().Subscribe(*this, {rvt::Topic::kQps});
}

int Sharing::Allocate(rvt::Xrcd domain, rvt::Qpn& number) {
  if (const int error = device_.AllocateQpn(number)) return error;
  if (!Domains::IsShared(domain)) return 0;
  if (const int error = exchange_.Listen(BlockOf(number))) return device_.FreeQpn(number), error;
  if (own_port_ == 0) own_port_ = BlockOf(number);
  device_.SetDetour(*this);
  return 0;
}

Target* Sharing::Create(const rvt::QpInit& init) {
  return Add(std::make_unique<Home>(device_, exchange_, init));
}

Target* Sharing::Find(rvt::Qpn qpn) const {
  const auto found = targets_.find(qpn);
  return found == targets_.end() ? nullptr : found->second.get();
}

Target* Sharing::Add(std::unique_ptr<Target> target) {
  if (!target->queue()) return nullptr;
  const rvt::Qpn qpn = target->qpn();
  return (targets_[qpn] = std::move(target)).get();
}

Target* Sharing::ReplicaFor(const Message& from_home) {
  Target* target = Find(from_home.qpn);
  if (!target) return Add(std::make_unique<Replica>(device_, from_home.qpn, from_home.domain));
  return target->is_home() ? nullptr : target;
}

void Sharing::Release(Target& target, EventTarget& handle) {
  CatchUp();
  target.RemoveHandle(handle);
  if (!target.is_home()) {
    exchange_.Notify(
        {.kind = kClose, .qpn = target.qpn(), .domain = target.domain(), .caller = own_port_});
  }
  RetireIfUnneeded(target.qpn());
}

void Sharing::RetireIfUnneeded(rvt::Qpn qpn) {
  const Target* target = Find(qpn);
  if (!target || target->is_needed()) return;
  busy_.erase(qpn);
  targets_.extract(qpn).mapped()->Retire();
}

// --- Verbs on another process's QP

int Sharing::Open(rvt::Xrcd domain, rvt::Qpn qpn, EventTarget& handle, Target*& target) {
  const auto refuse = [qpn] {
    return Refuse(EINVAL, "ibv_open_qp: the domain has no QP %#x", rvt::Raw(qpn));
  };
  Message message = {.kind = kOpen, .qpn = qpn, .domain = domain};
  {
    const Device::Lock lock(device_);
    CatchUp();
    if (target = Find(qpn); target && target->is_home()) {
      if (target->domain() != domain || !target->is_needed()) return refuse();
      return target->AddHandle(handle), 0;
    }
    if (!Domains::IsShared(domain)) return refuse();
    if (own_port_ == 0) {
      rvt::Qpn number{};
      if (const int error = Allocate(domain, number)) return error;
      device_.FreeQpn(number);
    }
    message.caller = own_port_;
  }
  if (const int error = Call(message)) {
    return error == EINVAL || error == ECONNREFUSED ? refuse() : error;
  }
  const Device::Lock lock(device_);
  if (!(target = ReplicaFor(message))) return refuse();
  static_cast<Replica*>(target)->Follow(message);
  target->AddHandle(handle);
  return 0;
}

// When the home is gone, the program can still look at the QP and take it down.
int Sharing::Query(Target& replica, Settings& settings) {
  Message message = {.kind = kQuery, .qpn = replica.qpn(), .domain = replica.domain()};
  const int error = Call(message);
  settings = message.settings;
  if (error != ECONNREFUSED) return error;
  const Device::Lock lock(device_);
  settings = replica.settings();
  return 0;
}

int Sharing::Modify(Target& replica, const Settings& wanted) {
  Message message = {
      .kind = kModify, .qpn = replica.qpn(), .domain = replica.domain(), .settings = wanted};
  const int error = Call(message);
  if (error != ECONNREFUSED) return error;
  const rvt::QpState state = wanted.attributes.state;
  if (state != rvt::QpState::kReset && state != rvt::QpState::kError) {
    return Refuse(EIO, "ibv_modify_qp: the process that made this XRC QP has ended");
  }
  const Device::Lock lock(device_);
  return replica.Modify(wanted);
}

int Sharing::Call(Message& message) {
  const int error = exchange_.Call(message);
  if (error == ETIMEDOUT) {
    Warn("the process that made XRC QP %#x does not answer", rvt::Raw(message.qpn));
  }
  return error;
}

// --- Packets and messages

bool Sharing::TakeIncoming(const rvt::IncomingPacket& packet) {
  const std::optional<rvt::Packet> parsed = rvt::ParsePacket(packet.bytes);
  if (!parsed || !parsed->header.has_xrceth() || packet.bytes.size() > rvt::kMaxPacketBytes) {
    return false;
  }
  Target* target = Find(parsed->header.destination);
  if (!target || !Domains::IsShared(target->domain())) return false;
  if (!target->is_home()) return true;  // a replica takes requests only in its turn
  const bool taken = static_cast<Home*>(target)->Take(packet, parsed->header.srq());
  if (target->is_busy()) busy_.insert(target->qpn());
  return taken;
}

void Sharing::TakeOutgoing(const rvt::OutgoingPacket& packet) {
  Target* target = Find(packet.tag.qpn);
  if (target && !target->is_home()) static_cast<Replica*>(target)->Relay(packet);
}

void Sharing::OnMessage(Channel& from, const Message& message, rvt::Bytes packet) {
  Target* target = message.is_for_replica() ? ReplicaFor(message) : Find(message.qpn);
  if (!target || target->is_home() == message.is_for_replica() ||
      target->domain() != message.domain || (message.kind == kOpen && !target->is_needed())) {
    if (message.awaits_reply()) from.Send({.error = message.kind == kOpen ? EINVAL : ECONNREFUSED});
    return;
  }
  target->OnMessage(from, message, packet);
  busy_.insert(message.qpn);
  if (!target->is_needed()) unneeded_.insert(message.qpn);
}

void Sharing::OnHangUp(Channel& channel) {
  for (const auto& [qpn, target] : targets_) {
    target->OnHangUp(channel);
    if (target->is_busy()) busy_.insert(qpn);
    if (!target->is_needed()) unneeded_.insert(qpn);
  }
}

void Sharing::OnQpState(rvt::Qpn qpn, rvt::QpState, const rvt::QpAttributes& now) {
  if (Target* target = Find(qpn)) {
    target->OnState(now);
    if (!target->is_home()) busy_.insert(qpn);
  }
}

// --- Timers

rvt::Time Sharing::NextDeadline() const {
  rvt::Time deadline = unneeded_.empty() ? exchange_.NextDeadline() : device_.engine().now();
  for (const rvt::Qpn qpn : busy_) deadline = std::min(deadline, Find(qpn)->NextDeadline());
  return deadline;
}

void Sharing::RunTimers() {
  exchange_.RunTimers();
  RunBusyTargets();
  if (unneeded_.empty()) return;
  CatchUp();
  for (const rvt::Qpn qpn : std::exchange(unneeded_, {})) RetireIfUnneeded(qpn);
}

void Sharing::RunBusyTargets() {
  for (const rvt::Qpn qpn : std::exchange(busy_, {})) {
    Target& target = *Find(qpn);
    target.Run();
    if (target.is_busy()) busy_.insert(qpn);
  }
}

}  // namespace softrvt::provider::xrc
