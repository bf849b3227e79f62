#include "provider/xrc/home.h"

#include <cerrno>
#include <cstring>

#include "provider/log.h"

namespace softrvt::provider::xrc {
namespace {

using enum Message::Kind;

constexpr size_t kMaxHeld = 4096;  // far more than a requester's window

bool TakesPackets(rvt::QpState state) {
  return state >= rvt::QpState::kRtr && state != rvt::QpState::kError;
}

}  // namespace

bool Home::Take(const rvt::IncomingPacket& request, rvt::Srqn srq) {
  if (!TakesPackets(attributes_.state) || request.route.source != attributes_.route.destination) {
    return false;  // for the engine to drop
  }
  const Outcome outcome = held_.empty() ? Dispatch(request, srq) : Outcome::kMustWait;
  if (outcome == Outcome::kMustWait && held_.size() < kMaxHeld) {
    held_.push_back({{request.bytes.begin(), request.bytes.end()}, request.route, srq});
  }
  return outcome != Outcome::kOurs;
}

// If no process owns the SRQ, our own engine refuses the request.
Home::Outcome Home::Dispatch(const rvt::IncomingPacket& request, rvt::Srqn srq) {
  Channel* const owner = exchange_.ChannelTo(BlockOf(srq));
  if (!owner && errno != ECONNREFUSED) {
    if (!std::exchange(warned_, true)) {
      Warn("requests for XRC SRQ %#x are lost, as its process cannot be reached: %s", rvt::Raw(srq),
           strerror(errno));
    }
    return Outcome::kTaken;
  }
  const bool new_turn = owner != executor_;
  if (new_turn && !IsTurnOver()) return Outcome::kMustWait;
  executor_ = owner;
  if (!owner) return Outcome::kOurs;

  FollowerAt(*owner);
  executor_at_rest_ = false;
  ++serial_;
  if (new_turn) first_serial_of_turn_ = serial_;
  Message message = Say(new_turn ? kFirstRequest : kRequest);
  message.progress = progress();
  message.route = request.route;
  owner->Send(message, request.bytes);
  return Outcome::kTaken;
}

rvt::Time Home::NextDeadline() const {
  return is_busy() && IsTurnOver() ? engine().now() : rvt::kNever;
}

void Home::Run() {
  while (!held_.empty()) {
    const Outcome outcome = Dispatch({held_[0].bytes, held_[0].route}, held_[0].srq);
    if (outcome == Outcome::kMustWait) return;
    const HeldRequest request = std::move(held_.front());  // a refusal would clear `held_`
    held_.pop_front();
    const rvt::IncomingPacket packet = {request.bytes, request.route};
    if (outcome == Outcome::kOurs) device_.Deliver({&packet, 1});
  }
}

void Home::OnMessage(Channel& from, const Message& message, rvt::Bytes packet) {
  switch (message.kind) {
    case kOpen:
      return Answer(from, CountHandles(message.caller, 1));
    case kClose:
      return void(CountHandles(message.caller, -1));
    case kQuery:
      return Answer(from, 0);
    case kModify:
      return Answer(from, Modify(message.settings));
    case kResponse:
      if (message.resets == resets_) Transmit(packet, message.route);
      return;
    case kProgress:
      if (&from == executor_) OnProgress(message);
      return;
    case kFailed:
      if (message.resets == resets_ && TakesPackets(attributes_.state))
        MoveTo(rvt::QpState::kError);
      return;
    case kEvent:
      if (message.resets == resets_) OnAsyncEvent(message.event);
      return;
    default:
      return;
  }
}

// The replica's device has counted it, and applied the faults.
void Home::Transmit(rvt::Bytes response, const rvt::Route& route) const {
  std::vector<uint8_t> bytes(response.begin(), response.end());
  const rvt::OutgoingPacket packet = {bytes, route};
  device_.link().Send({&packet, 1});
}

// Our own responder follows the executor's, so that it can take over if that process dies.
void Home::OnProgress(const Message& report) {
  if (report.serial < first_serial_of_turn_) return;
  engine().GoOnFrom(*queue(), report.progress);
  executor_at_rest_ = report.progress.at_rest && report.serial == serial_;
}

int Home::CountHandles(uint16_t caller, int change) {
  Channel* const channel = exchange_.ChannelTo(caller);
  if (!channel) return errno;
  Follower& follower = FollowerAt(*channel);
  if (change < 0 && follower.handles == 0) return EINVAL;
  follower.handles += change;
  if (change > 0) channel->Send(Say(kState));  // by which it will know when we are gone
  return 0;
}

Home::Follower& Home::FollowerAt(Channel& channel) {
  const auto found = std::ranges::find(followers_, &channel, &Follower::channel);
  return found != followers_.end() ? *found : followers_.emplace_back(&channel);
}

void Home::OnHangUp(Channel& channel) {
  std::erase_if(followers_, [&](const Follower& each) { return each.channel == &channel; });
  if (executor_ == &channel) executor_ = nullptr;
}

void Home::OnState(const rvt::QpAttributes& attributes) {
  attributes_ = attributes;
  ++version_;
  if (attributes.state == rvt::QpState::kReset) {
    ++resets_;
    established_ = false;
  }
  if (!TakesPackets(attributes.state)) {
    executor_ = nullptr;
    held_.clear();
  }
  for (const Follower& follower : followers_) follower.channel->Send(Say(kState));
}

void Home::OnAsyncEvent(rvt::AsyncEvent event) {
  // Each replica has a first request of its own.
  if (event == rvt::AsyncEvent::kCommunicationEstablished && std::exchange(established_, true)) {
    return;
  }
  TellHandles(event);
  Message message = Say(kAnnouncement);
  message.event = event;
  for (const Follower& follower : followers_) {
    if (follower.handles > 0) follower.channel->Send(message);
  }
}

bool Home::is_needed() const {
  return !handles().empty() ||
         std::ranges::any_of(followers_, [](const Follower& each) { return each.handles > 0; });
}

void Home::Retire() {
  for (const Follower& follower : followers_) follower.channel->Send(Say(kGone));
  Target::Retire();
  device_.FreeQpn(qpn());
}

void Home::Answer(Channel& caller, int error) const {
  Message reply = Say(kState);
  reply.settings = settings();
  reply.error = error;
  caller.Send(reply);
}

Message Home::Say(Message::Kind kind) const {
  return {.kind = kind,
          .qpn = qpn(),
          .domain = domain(),
          .settings = {attributes_},
          .version = version_,
          .resets = resets_,
          .serial = serial_};
}

}  // namespace softrvt::provider::xrc
