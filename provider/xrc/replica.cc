#include "provider/xrc/replica.h"

#include "provider/log.h"

namespace softrvt::provider::xrc {
namespace {

using enum Message::Kind;
using rvt::QpState;

// At the end of a job the home is often the first to exit, and the loss then harms nobody.
constexpr rvt::Duration kGrace = std::chrono::seconds(1);

}  // namespace

// It may have missed changes, so it takes the shortest way to the home's state. It sends nothing,
// so for it SQD is RTS.
void Replica::Follow(const Message& from_home) {
  if (from_home.version <= version_) return;
  version_ = from_home.version;
  following_ = true;
  if (resets_ != from_home.resets) {
    MoveTo(QpState::kReset);
    device_.Send();  // its farewell is of the old connection, so the home will drop it
    resets_ = from_home.resets;
    failed_ = false;
    events_.clear();
  }
  Settings wanted = from_home.settings;
  const QpState goal = wanted.attributes.state;
  for (const QpState step : {QpState::kInit, QpState::kRtr, QpState::kRts}) {
    const QpState now = settings().attributes.state;
    const bool on_the_way = goal == QpState::kError ? step == QpState::kInit : step <= goal;
    if (!on_the_way || now > step || (now == step && step == QpState::kRtr)) continue;
    wanted.attributes.state = step;
    Modify(wanted);
  }
  if (goal == QpState::kError) MoveTo(goal);
  following_ = false;
}

void Replica::OnMessage(Channel& from, const Message& message, rvt::Bytes packet) {
  home_ = message.kind == kGone ? nullptr : &from;
  Follow(message);
  if (message.kind == kAnnouncement) TellHandles(message.event);
  if (packet.empty() || message.resets != resets_) return;
  if (message.kind == kFirstRequest) engine().GoOnFrom(*queue(), message.progress);
  const rvt::IncomingPacket request = {packet, message.route};
  device_.Deliver({&request, 1});
  serial_ = message.serial;
  progressed_ = true;
}

void Replica::Relay(const rvt::OutgoingPacket& response) {
  Message message = Say(kResponse);
  message.route = response.route;
  if (home_) home_->Send(message, response.bytes);
}

void Replica::OnHangUp(Channel& channel) {
  if (&channel != home_) return;
  home_ = nullptr;
  give_up_at_ = engine().now() + kGrace;
}

void Replica::OnState(const rvt::QpAttributes& attributes) {
  failed_ |= attributes.state == QpState::kError && !following_;
}

rvt::Time Replica::NextDeadline() const {
  const bool has_news =
      progressed_ || failed_ || !events_.empty() || (!reported_rest_ && progress().at_rest);
  return has_news ? engine().now() : give_up_at_;
}

void Replica::Run() {
  if (give_up_at_ <= engine().now()) GiveUp();
  if (NextDeadline() <= engine().now()) Report();
}

// The home hears of a request before the program can see its completion, and perhaps be killed.
void Replica::Report() {
  Message report = Say(failed_ ? kFailed : kProgress);
  report.progress = progress();
  if (report.progress.at_rest) device_.Send();  // our answers go before the next executor's
  const bool takes_packets = settings().attributes.state != QpState::kError;
  if (home_ && (failed_ || takes_packets)) home_->Send(report);
  for (const rvt::AsyncEvent event : std::exchange(events_, {})) {
    Message message = Say(kEvent);
    message.event = event;
    home_ ? home_->Send(message) : TellHandles(event);
  }
  progressed_ = failed_ = false;
  reported_rest_ = report.progress.at_rest;
}

void Replica::GiveUp() {
  give_up_at_ = rvt::kNever;
  const QpState state = settings().attributes.state;
  if (state == QpState::kReset || state == QpState::kError) return;
  Warn("XRC QP %#x has failed, because the process that made it has ended", rvt::Raw(qpn()));
  MoveTo(QpState::kError);
  TellHandles(rvt::AsyncEvent::kQpFatal);
}

Message Replica::Say(Message::Kind kind) const {
  return {.kind = kind, .qpn = qpn(), .domain = domain(), .resets = resets_, .serial = serial_};
}

}  // namespace softrvt::provider::xrc
