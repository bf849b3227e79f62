#include "provider/process/failures.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <optional>

#include "provider/log.h"
#include "provider/process/call_log.h"

namespace softrvt::provider {
namespace {

using enum net::Failure::Kind;

// What left just before a partition began still arrives, if it does so within this time.
constexpr rvt::Duration kFlight = std::chrono::milliseconds(10);

// A device with an address of its own choosing is on host 0, like one with no options at all.
uint32_t HostOf(const rvt::Endpoint& endpoint) {
  return topology::PlaceOf(endpoint.ip).value_or(topology::Place()).host;
}

}  // namespace

Failures::Failures(Process& process, std::unique_ptr<topology::Job> job, uint32_t host,
                   const net::FaultPlan& plan, LinkMaker make_link)
    : process_(process),
      job_(std::move(job)),
      timeline_(*job_),
      host_(host),
      host_name_(std::to_string(host)),
      make_link_(std::move(make_link)),
      now_(process.scheduler().Now()) {
  for (const auto& device : process.devices()) device->SetGate(*this);
  process.scheduler().Add(*this);
  Refresh();
  for (const net::Failure& failure : plan.failures) {
    const auto& entries = timeline_.entries();
    if (!failure.is_shared()) {
      AddOwnRule(failure, job_->origin().start + failure.at);
    } else if (std::ranges::count(entries, failure, &topology::Timeline::Entry::failure) == 0) {
      AddFailure(*job_, failure, /*for_all=*/true, now_);  // set by hand, past the launcher
    }
  }
  Refresh();
  // What came and went before this process began is none of its business.
  Apply(now_);
  next_change_ = timeline_.NextChange(now_);
  latest_ = this;
}

int Failures::Listen() {
  if (bell_.valid() || job_->directory().empty()) return 0;
  bell_.Reset(open(job_->bell_path().c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
  if (!bell_.valid()) return errno == ENOENT ? process_.scheduler().Serve() : errno;
  const int error = process_.scheduler().Watch(bell_.get(), Scheduler::Trigger::kEdge,
                                               [this] { SetTime(process_.scheduler().Now()); });
  if (error) bell_.Reset();
  return error;
}

void Failures::SetTime(rvt::Time now) {
  now_ = now;
  if (timeline_.is_stale()) {
    Refresh();
    // A process that is asleep or kept off the CPU must still hear of a whole flap.
    for (size_t i = 0; i < in_force_.size(); ++i) {
      const topology::Timeline::Entry& entry = timeline_.entries()[i];
      if (!announced_[i]) next_change_ = std::min(next_change_, entry.begin());
    }
  }
  if (next_change_ <= now_) CatchUp();
}

bool Failures::Pump() {
  SetTime(now_);
  return false;
}

void Failures::Refresh() {
  timeline_.Refresh([this](const net::FaultPlan& plan, rvt::Time begin) {
    for (const net::Failure& failure : plan.failures) AddOwnRule(failure, begin);
    for (const net::Rule& rule : plan.rules) {
      for (const auto& device : process_.devices()) device->AddRule(rule);
    }
  });
  in_force_.resize(timeline_.entries().size());
  announced_.resize(in_force_.size());
  is_active_ |= !in_force_.empty();
  NoteWhetherQuiet();
}

void Failures::AddOwnRule(const net::Failure& failure, rvt::Time begin) {
  own_rules_.push_back({failure, failure.after ? rvt::kNever : begin});
  is_active_ |= failure.after.has_value();
}

void Failures::CatchUp() {
  for (; next_change_ <= now_; next_change_ = timeline_.NextChange(next_change_)) {
    Apply(next_change_);
  }
}

void Failures::Apply(rvt::Time time) {
  if (timeline_.entries().empty()) return;
  // A program that hears of a change may look at sysfs straight away.
  const char* sysfs = std::getenv("SYSFS_PATH");
  if (sysfs && !job_->directory().empty() &&
      std::string_view(sysfs).starts_with(job_->directory())) {
    timeline_.Show(sysfs, host_, [this] { return process_.scheduler().Now(); });
  }
  for (size_t i = 0; i < in_force_.size(); ++i) {
    const topology::Timeline::Entry& entry = timeline_.entries()[i];
    announced_[i] = announced_[i] || entry.begin() <= time;
    if (entry.IsInForce(time) == in_force_[i]) continue;
    in_force_[i] = !in_force_[i];
    for (const auto& device : process_.devices()) {
      if (!entry.failure.Hits(host_name_, device->index())) continue;
      entry.rule->fired = true;
      device->Record(entry.failure, /*ends=*/!in_force_[i]);
      if (entry.failure.kind == kPartition) break;
    }
  }
  for (const auto& device : process_.devices()) {
    const topology::DeviceState state = StateOf(*device, time);
    if (state.gid_changes > device->state().gid_changes) {
      const auto address =
          topology::AddressOf({host_, static_cast<uint32_t>(device->index()), state.gid_changes});
      if (std::unique_ptr<Link> link = make_link_(address))
        device->MoveTo(address, std::move(link));
    }
    device->Enter(state);
  }
}

topology::DeviceState Failures::StateOf(const Device& device, rvt::Time time) const {
  topology::DeviceState state = timeline_.StateOf(host_, device.index(), time);
  if (!make_link_) state.gid_changes = 0;
  return state;
}

rvt::IpAddress Failures::PresentAddressOf(topology::Place place) const {
  place.gid_changes = timeline_.StateOf(place.host, place.device, now_).gid_changes;
  return topology::AddressOf(place);
}

const char* Failures::WhyLost(Device& device, const rvt::OutgoingPacket& packet) {
  const topology::DeviceState state = StateOf(device, now_);
  const char* cause = nullptr;
  if (!state.carries_packets()) {
    cause = Name(state.removed ? kRemoveDevice : kPortDown);
  } else if (packet.route.source.ip != device.addressing().own() ||
             state.gid_changes != device.state().gid_changes) {
    cause = Name(kChangeGid);
  } else if (!packet.route.destination.ip.is_multicast() &&  // whose copies go their own ways
             timeline_.Separates(host_, HostOf(packet.route.destination), now_)) {
    cause = Name(kPartition);
  }
  CountTriggers(device, packet.tag);
  return cause;
}

void Failures::CountTriggers(Device& device, const rvt::PacketTag& tag) {
  const auto counts = [&](const net::Failure& failure) {
    return failure.after && failure.after->Counts(tag) && failure.Hits(host_name_, device.index());
  };
  for (const topology::Timeline::Entry& entry : timeline_.entries()) {
    if (!counts(entry.failure) || ++entry.rule->packets != entry.failure.after->first) continue;
    job_->Begin(*entry.rule, now_);
    next_change_ = now_;  // the device is in the middle of sending, so its events come next
  }
  for (OwnRule& rule : own_rules_) {
    if (counts(rule.failure) && ++rule.packets == rule.failure.after->first) rule.begin = now_;
  }
}

bool Failures::Admits(Device& device, const rvt::Endpoint& source) {
  // A sender of the same job has dropped the packet already, but one of another knows of no rule.
  const auto is_cut_off = [&](rvt::Time time) {
    return timeline_.Separates(HostOf(source), host_, time);
  };
  return device.state().carries_packets() && !(is_cut_off(now_) && is_cut_off(now_ - kFlight));
}

bool Failures::IsSilent(Device& device, const rvt::Endpoint& destination) {
  const topology::Place place = topology::PlaceOf(destination.ip).value_or(topology::Place());
  const topology::DeviceState state = timeline_.StateOf(place.host, place.device, now_);
  return !state.carries_packets() || (make_link_ && state.gid_changes != place.gid_changes) ||
         !device.state().carries_packets() || timeline_.Separates(place.host, host_, now_);
}

void Failures::OnRuleFired(const net::Rule& rule) { job_->NoteFired(FormatRule(rule)); }

int Failures::OnCall(Device& device, std::string_view call) {
  CallLog& log = *process_.Find<CallLog>();
  const bool needs_stack =
      log.is_learning() || std::ranges::any_of(own_rules_, [&](const OwnRule& rule) {
        return rule.failure.stack && rule.failure.call == call;
      });
  std::optional<uint32_t> stack;
  if (needs_stack) stack = log.OnCall(call, device.index());
  const net::Failure* struck = Count(device, [&](const net::Failure& failure) {
    return failure.call == call && (!failure.stack || failure.stack == stack);
  });
  if (!struck) return 0;
  if (struck->stack) log.OnFailure();
  return Refuse(struck->error, "%s fails because of '%s'", struck->call.c_str(),
                FormatFailure(*struck).c_str());
}

rvt::WcStatus Failures::OnSendRequest(Device& device, bool reliable) {
  const net::Failure* struck = Count(device, [&](const net::Failure& failure) {
    return failure.kind == kFailCompletion && (reliable || !net::NeedsReliability(failure.status));
  });
  return struck ? struck->status : rvt::WcStatus::kSuccess;
}

const net::Failure* Failures::Count(Device& device,
                                    const std::function<bool(const net::Failure&)>& applies) {
  const net::Failure* struck = nullptr;
  for (OwnRule& rule : own_rules_) {
    const net::Failure& failure = rule.failure;
    if (now_ < rule.begin || !applies(failure) || !failure.Hits(host_name_, device.index()))
      continue;
    if (++rule.counted < failure.first || rule.counted > failure.last || struck) continue;
    struck = &failure;
    job_->NoteFired(FormatFailure(failure));
    device.Record(failure, /*ends=*/false);
  }
  if (struck) NoteWhetherQuiet();
  return struck;
}

void Failures::NoteWhetherQuiet() {
  const auto is_spent = [](const OwnRule& rule) { return rule.counted >= rule.failure.last; };
  const bool quiet =
      std::ranges::all_of(own_rules_, is_spent) && !process_.Find<CallLog>()->is_learning();
  quiet_revision_ = quiet ? timeline_.revision() : UINT64_MAX;
}

}  // namespace softrvt::provider
