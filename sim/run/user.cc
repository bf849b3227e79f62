#include "sim/run/user.h"

#include <algorithm>
#include <utility>

#include "sim/run/poster.h"

namespace softrvt::sim {

using rvt::kNever;
using rvt::QpState;

User::User(Ledger& ledger, Agenda& agenda, Node& node, End& end)
    : ledger_(ledger), agenda_(agenda), node_(node), end_(end), events_(end.events) {
  std::ranges::sort(events_, std::greater(),
                    [](const EventSpec* event) { return std::pair(event->at, event); });
}

void User::Prepare() {
  rvt::Engine& engine = node_.engine();
  const PairSpec& pair = *end_.pair;
  Region& target = end_.target;
  if (const uint32_t length = target.length; length > 0) {
    node_.memory().Place(target, {&length, 1}, 0);
    node_.memory().Register(engine, target, rvt::kLocalWrite | rvt::kBindWindow | kRemoteAccess);
    target.bytes.resize(length);
    FillPattern(0, 0, target.bytes);
  }

  ledger_.Activate(end_);
  qp_ = engine.FindQp(end_.qpn);
  if (!qp_) {
    size_t receives = 0;
    for (const End* end = &end_; end; end = end->heir) {
      receives = std::max(receives, end->incoming.size());
    }
    rvt::Srq* srq = pair.srq ? &node_.SrqFor(*end_.receive_queue) : nullptr;
    const bool xrc = pair.type == rvt::QpType::kXrc;
    qp_ = engine.CreateQp({.qpn = end_.qpn,
                           .type = pair.type,
                           .pd = kPd,
                           .xrcd = xrc ? kXrcd : rvt::Xrcd{},
                           .send_cq = &node_.cq(),
                           .receive_cq = xrc ? nullptr : &node_.cq(),
                           .srq = xrc ? nullptr : srq,
                           .max_send_wr = pair.send_queue,
                           .max_receive_wr = static_cast<uint32_t>(receives),
                           .max_send_sge = kMaxSges,
                           .max_receive_sge = kMaxSges,
                           .max_inline_bytes = kMaxInlineBytes});
  }
  MoveTo(QpState::kInit);
}

rvt::QpAttributes User::Attributes() const {
  const PairSpec& pair = *end_.pair;
  const bool from = end_.side == Side::kFrom;
  return {.access = kRemoteAccess,
          .qkey = kQkey,
          .route = RouteOf(end_),
          .destination_qpn = end_.peer->qpn,
          .mtu = end_.attributes.mtu,
          .rq_psn = from ? pair.peer_psn : pair.psn,
          .sq_psn = from ? pair.psn : pair.peer_psn,
          .timeout = end_.attributes.timeout,
          .retry_count = end_.attributes.retry_count,
          .rnr_retry = end_.attributes.rnr_retry,
          .min_rnr_timer = end_.attributes.min_rnr_timer,
          .max_rd_atomic = end_.attributes.max_rd_atomic,
          .max_dest_rd_atomic = end_.peer->attributes.max_rd_atomic};
}

void User::Connect(rvt::QpAttributes attributes) {
  for (const QpState state : {QpState::kRtr, QpState::kRts}) {
    attributes.state = state;
    node_.Expect(node_.engine().ModifyQp(*qp_, attributes), "connecting a QP");
  }
  connected_at_ = ledger_.now();
  agenda_.Review(end_);
}

void User::AllowSends() {
  may_send_ = true;
  agenda_.Review(end_);
}

void User::MoveTo(QpState state) {
  rvt::QpAttributes attributes = node_.engine().QueryQp(*qp_);
  attributes.state = state;
  node_.Expect(node_.engine().ModifyQp(*qp_, attributes), "changing a QP's state");
}

// Nothing more is posted, but for an SRQ's receives: the peer's messages may have taken others'.
void User::Close() {
  end_.closed = end_.upset = true;
  for (Request* request : std::span(end_.requests).subspan(end_.posted)) request->abandoned = true;
}

void User::Apply(const EventSpec& event) {
  if (end_.closed) return;
  switch (event.action) {
    case Upset::kError:
      end_.upset = true;
      MoveTo(QpState::kError);
      break;
    case Upset::kReset:
      Close();
      MoveTo(QpState::kReset);
      break;
    case Upset::kDestroy:
      Close();
      node_.engine().DestroyQp(*std::exchange(qp_, nullptr));
      break;
    case Upset::kPause:
      if (node_.engine().QueryQp(*qp_).state != QpState::kRts) break;
      MoveTo(QpState::kSqd);
      paused_until_ = ledger_.now() + event.duration;
      break;
    case Upset::kDeregisterTarget:
      end_.upset = end_.target_withdrawn = true;
      FreeTarget();
      break;
    case Upset::kReregisterTarget:
      end_.upset |= end_.target.references > 0;  // otherwise nobody may notice
      node_.memory().Reregister(node_.engine(), end_.target);
      break;
    case Upset::kDeregisterBuffer:
      Withdraw(end_.ended < end_.posted ? end_.requests[end_.ended] : nullptr);
      break;
    case Upset::kDeregisterReceive:
      Withdraw(end_.receives_ended < receives_posted_ ? &end_.incoming[end_.receives_ended]->receive
                                                      : nullptr);
      break;
    case Upset::kArmCq:
      node_.ArmCq(rvt::Notify::kAny);
      break;
    case Upset::kArmCqSolicited:
      node_.ArmCq(rvt::Notify::kSolicited);
      break;
    case Upset::kResizeCq:
      node_.ResizeCqWhenInUse();
      break;
    case Upset::kArmSrq:
      node_.ArmSrq(*end_.receive_queue, event.limit);
      break;
  }
  node_.Settle();
}

void User::Withdraw(Posting* posting) {
  if (!posting) return;
  end_.upset = posting->buffer_withdrawn = true;
  node_.memory().Deregister(node_.engine(), posting->buffer);
}

void User::FreeTarget() {
  for (auto& [number, window] : ledger_.windows()) {
    if (window.bind->end != &end_ || !std::exchange(window.allocated, false)) continue;
    node_.Expect(node_.engine().DeallocateWindow(window.key), "deallocating a window");
  }
  node_.memory().Deregister(node_.engine(), end_.target);
}

void User::GiveUp() { Apply({.action = Upset::kReset}); }

void User::HandOver() {
  Apply({.action = Upset::kReset});
  qp_ = nullptr;
}

void User::Stop() {
  Close();
  if (qp_) node_.engine().DestroyQp(*std::exchange(qp_, nullptr));
  FreeTarget();
  node_.Settle();
}

rvt::Time User::NextReceive() const {
  if (receives_posted_ == end_.incoming.size() || (end_.closed && !end_.pair->srq)) return kNever;
  return connected_at_ + end_.incoming[receives_posted_]->work->receive_at;
}

rvt::Time User::NextEvent() const {
  return events_.empty() ? kNever : connected_at_ + events_.back()->at;
}

rvt::Time User::NextResumption() const {
  if (paused_until_ == kNever || end_.has_left()) return kNever;
  return node_.engine().QueryQp(*qp_).draining ? kNever : paused_until_;
}

// A peer learns a window's key only once the bind is over.
bool User::waits_for_bind() const {
  if (end_.posted == end_.requests.size() || end_.closed) return false;
  const Window* window = end_.requests[end_.posted]->window;
  return window && window->bind->end != &end_ && !window->bind->ended();
}

rvt::Time User::NextRequest() const {
  if (end_.posted == end_.requests.size() || end_.closed || !may_send_) return kNever;
  const Request& request = *end_.requests[end_.posted];
  const rvt::Time time = connected_at_ + request.work->at;
  if (time > ledger_.now()) return time;
  return waits_for_bind() || node_.engine().FreeSendSlots(*qp_) == 0 ? kNever : time;
}

rvt::Time User::NextAction() const {
  if (connected_at_ == kNever) return kNever;
  return std::min({NextReceive(), NextEvent(), NextResumption(), NextRequest()});
}

void User::Act() {
  const auto due = [this](rvt::Time time) { return time <= ledger_.now() && !ledger_.violation(); };
  while (due(NextReceive())) PostReceive(ledger_, node_, qp_, *end_.incoming[receives_posted_++]);
  while (due(NextRequest())) PostRequest(ledger_, node_, *qp_, *end_.requests[end_.posted]);
  node_.Settle();
  if (due(NextResumption())) {
    paused_until_ = kNever;
    MoveTo(QpState::kRts);
  }
  for (; due(NextEvent()); events_.pop_back()) Apply(*events_.back());
  ledger_.NoteProgress();
}

}  // namespace softrvt::sim
