#include "check/live/checker.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>
#include <utility>

namespace softrvt::check {
namespace {

using rvt::Operation;

constexpr size_t kRememberedKeys = 1 << 16;

bool IsReceive(Operation operation) {
  return operation == Operation::kReceive || operation == Operation::kReceiveWriteWithImmediate;
}

Role RoleOf(Operation operation) {
  const bool fills = IsReceive(operation) || operation == Operation::kRead ||
                     operation == Operation::kCompareSwap || operation == Operation::kFetchAdd;
  return fills ? Role::kSink : Role::kSource;
}

rvt::Key RevokedBy(const rvt::SendRequest& request) {
  if (request.operation == Operation::kBindWindow) return request.binding->window;
  return request.operation == Operation::kLocalInvalidate ? request.invalidate : rvt::Key{};
}

uint32_t IndexOf(rvt::Key key) { return rvt::Raw(key) >> 8; }

Kind KindOfChange(Role role) {
  return role == Role::kSource ? Kind::kSendBufferModified : Kind::kRecvBufferModified;
}

}  // namespace

Checker::Checker(Options options)
    : options_(std::move(options)),
      reporter_(options_.reporter),
      keep_out_(options_.keep_out),
      memory_(options_.wrap(*this)),
      shadow_(memory_, std::bind_front(&Checker::OnDamage, this)) {}

bool Checker::ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) {
  keep_out_.Allow({address, address + into.size()});
  if (!memory_.ReadMemory(mr, address, into)) return false;
  shadow_.DeviceRead(address, into);
  return true;
}

size_t Checker::ReadMemoryWithCrc(rvt::MrId mr, uint64_t address, std::span<rvt::CrcSlot> slots) {
  Range range{address, address};
  for (const rvt::CrcSlot& slot : slots) range.end += slot.bytes.size();
  keep_out_.Allow(range);
  const size_t filled = memory_.ReadMemoryWithCrc(mr, address, slots);
  for (const rvt::CrcSlot& slot : slots.first(filled)) {
    shadow_.DeviceRead(address, slot.bytes);
    address += slot.bytes.size();
  }
  return filled;
}

bool Checker::WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) {
  const Range range{address, address + from.size()};
  BeforeDeviceWrite(range);
  const bool written = memory_.WriteMemory(mr, address, from);
  written ? shadow_.DeviceWrote(address, from) : shadow_.DeviceChanged(range);
  AfterDeviceWrite(range);
  return written;
}

std::optional<uint64_t> Checker::UpdateWord(rvt::MrId mr, uint64_t address, Operation operation,
                                            uint64_t swap_or_add, uint64_t compare) {
  const Range word{address, address + sizeof(uint64_t)};
  BeforeDeviceWrite(word);
  const auto before = memory_.UpdateWord(mr, address, operation, swap_or_add, compare);
  shadow_.DeviceChanged(word);
  AfterDeviceWrite(word);
  return before;
}

void Checker::BeforeDeviceWrite(Range range) {
  keep_out_.Allow(range);
  shadow_.Verify(range);  // the write will wipe out the evidence
  if (watchpoint_ && range.contains(watchpoint_->address())) watchpoint_->Enable(false);
}

void Checker::AfterDeviceWrite(Range range) {
  if (watchpoint_ && range.contains(watchpoint_->address())) watchpoint_->Enable(true);
}

void Checker::OnPosted(const rvt::Posted& posted) {
  Request& request = requests_[posted.id] = {
      .qpn = posted.qpn,
      .id = posted.id,
      .wr_id = posted.wr_id,
      .operation = posted.operation,
      .role = RoleOf(posted.operation),
      .signaled = posted.signaled,
      .posted_at = reporter_.Here(),
  };
  if (posted.send != nullptr) {
    qps_[posted.qpn].sends.push_back(posted.id);
    request.revokes = RevokedBy(*posted.send);
    if (posted.send->fenced) qps_[posted.qpn].last_fence = posted.id;
    if (request.role == Role::kSource) CheckFence(request, posted);
    if (posted.send->inline_data && request.role == Role::kSource) return;
  }
  uint64_t offset = 0;
  for (const rvt::Sge& sge : posted.sges) {
    if (const Range range = RangeOf(sge); !range.empty()) Hold(request, {sge.lkey, range, offset});
    offset += sge.length;
  }
  if (options_.watch && options_.watch->work == posted.id) SetWatchpoint(request);
}

// A READ that the engine has finished counts until it is polled: on an adapter it may take longer.
void Checker::CheckFence(const Request& request, const rvt::Posted& posted) {
  const bool is_inline = posted.send->inline_data;
  const rvt::WorkId fence = qps_[request.qpn].last_fence;
  const auto check = [&](rvt::WorkId id, Range overlap) {
    const Request& read = requests_.at(id);
    const bool same_qp = read.qpn == request.qpn;
    if (same_qp && id < fence && !is_inline) return true;
    const std::string text = std::string("a ") + rvt::Name(request.operation) +
                             " reads the target of an unfinished " + rvt::Name(read.operation) +
                             (!same_qp    ? " of another QP, which no fence waits for"
                              : is_inline ? ", as inline data, which no fence delays"
                                          : ", with no fence");
    Report(Kind::kMissingFence,
           {.qpn = request.qpn,
            .work = request.id,
            .address = overlap.begin,
            .length = overlap.size(),
            .text = text},
           {"fetched", read.posted_at});
    return false;
  };
  for (const rvt::Sge& sge : posted.sges) {
    if (!reporter_.Wants(Kind::kMissingFence, request.posted_at)) return;
    read_targets_.ForEachIn(is_inline ? Range{sge.address, sge.address + sge.length} : RangeOf(sge),
                            check);
  }
}

void Checker::ForgetTargets(Request& request) {
  for (const Range range : std::exchange(request.targets, {})) {
    read_targets_.Remove(request.id, range);
  }
}

void Checker::SetWatchpoint(const Request& request) {
  for (const Buffer& buffer : request.buffers) {
    const uint64_t offset = options_.watch->offset - buffer.offset;
    if (offset >= buffer.range.size()) continue;
    watchpoint_ = Watchpoint::Set(buffer.range.begin + offset);
    if (watchpoint_) return;
    options_.warn(std::string("--check-watch cannot set a watchpoint (") + std::strerror(errno) +
                  "). It needs Linux 5.13, kernel.perf_event_paranoid at 2 or less, and in a "
                  "container CAP_PERFMON.");
  }
}

// A sink is the program's again once it is filled: some programs watch memory and not the CQ.
// One that was never filled is not verified, so that tearing down around it stays silent.
void Checker::OnRetired(const rvt::Completion& completion) {
  Request* request = Find(completion.id);
  if (request == nullptr) return;
  request->retired = true;
  const bool success = completion.status == rvt::WcStatus::kSuccess;
  if (request->role == Role::kSource) {
    if (success && request->signaled && !request->buffers.empty()) {
      request->held_until = completion.time + options_.hold;
    }
    return;
  }
  success ? Verify(*request) : ForgetTargets(*request);
  Release(*request);
  if (IsReceive(request->operation)) {
    last_receive_ = std::move(*request);
    last_receive_.qpn = completion.qpn;
    requests_.erase(completion.id);
  }
}

void Checker::OnDiscarded(rvt::Qpn, rvt::WorkId id) {
  Request* request = Find(id);
  if (request == nullptr || !IsReceive(request->operation)) return;  // see ForgetSendQueue
  Release(*request);
  requests_.erase(id);
}

void Checker::OnPolled(const rvt::Completion& completion) {
  const auto polled = requests_.find(completion.id);
  if (polled == requests_.end() || IsReceive(polled->second.operation)) return;
  std::deque<rvt::WorkId>& queue = qps_[polled->second.qpn].sends;
  for (; !queue.empty() && queue.front() <= completion.id; queue.pop_front()) {
    Request& request = requests_[queue.front()];
    Verify(request);
    Release(request);
    ForgetTargets(request);
    requests_.erase(queue.front());
  }
}

void Checker::OnQpState(rvt::Qpn qpn, rvt::QpState before, const rvt::QpAttributes& after) {
  if (before == rvt::QpState::kInit && after.state == rvt::QpState::kRtr) {
    qps_[qpn].connected_at = reporter_.Here();
  }
  if (after.state == rvt::QpState::kReset) ForgetSendQueue(qpn);
  if (after.state != rvt::QpState::kError) return;
  // The flush delivers what was held. It brings no completion for an unsignaled send that has
  // succeeded, so for that there is nothing more that the program could wait for.
  for (const rvt::WorkId id : qps_[qpn].sends) {
    Request& request = requests_[id];
    request.held_until = rvt::Time::min();
    if (request.signaled) continue;
    Verify(request);
    Release(request);
    ForgetTargets(request);
  }
}

void Checker::OnRegistered(rvt::MrId mr, rvt::Key key, const rvt::MrAttributes& attributes) {
  regions_[key] = {.id = mr, .attributes = attributes, .registered_at = reporter_.Here()};
}

void Checker::OnDeregistered(rvt::MrId, rvt::Key key) {
  for (const rvt::WorkId id : std::exchange(regions_[key].users, {})) {
    Request& request = requests_[id];
    const Range range = std::ranges::find(request.buffers, key, &Buffer::lkey)->range;
    ReportIfHeld(Kind::kMrDeregisteredInUse, request, "deregistered", range);
    if (request.role == Role::kSource) Verify(request);
    Release(request, key);
  }
  Bury(key, {.event = "deregistered",
             .at = reporter_.Here(),
             .registered_at = regions_[key].registered_at});
  regions_.erase(key);
}

void Checker::OnKeyInvalidated(rvt::Key key, rvt::Qpn by) {
  DeadKey death{.event = "invalidated", .by = by};
  if (by == rvt::Qpn{}) {
    death.at = reporter_.Here();
  } else {
    death.connected_at = qps_[by].connected_at;
    for (const rvt::WorkId id : qps_[by].sends) {
      const Request& request = requests_[id];
      if (!request.retired && IndexOf(request.revokes) == IndexOf(key))
        death.at = request.posted_at;
    }
  }
  Bury(key, death);
}

void Checker::OnProblem(const rvt::Problem& problem) {
  using enum rvt::ProblemKind;
  switch (problem.kind) {
    case kSendQueueNeverSignaled:
      return ReportNeverSignaled(problem);
    case kUnknownKey:
      return ReportStaleKey(problem);
    case kMemoryFault:
      return Report(Kind::kMemoryUnmapped, problem, {"registered", RegisteredAt(problem.address)});
    case kDeregisteredInUse:
      return Report(Kind::kMrDeregisteredInUse, problem, {"deregistered", reporter_.Here()});
    case kSendsDiscarded:
      return Report(Kind::kDestroyWithPendingSends, problem, {"discarded", reporter_.Here()});
    case kCqOverrun:
      return Report(Kind::kCqOverrun, problem);
    case kHoldCutShort:
      return Report(Kind::kSendQueueOverflow, problem, {"overflowed", reporter_.Here()});
    case kReadDepthExceeded:
      return Report(Kind::kReadDepthExceeded, problem,
                    {"connected", qps_[problem.qpn].connected_at});
    case kRefused:
    case kSendQueueFull:
    case kKeyDenied:
    case kTransport:
      return;
  }
}

Checker::Request* Checker::Find(rvt::WorkId id) {
  const auto it = requests_.find(id);
  return it == requests_.end() ? nullptr : &it->second;
}

// An SGE that its key does not cover fails in the engine, which never touches its memory.
Range Checker::RangeOf(const rvt::Sge& sge) const {
  const auto region = regions_.find(sge.lkey);
  if (region == regions_.end()) return {};
  const rvt::MrAttributes& mr = region->second.attributes;
  if (mr.backing == rvt::Backing::kNull) return {};
  const uint64_t offset = sge.address - (mr.access & rvt::kZeroBased ? 0 : mr.iova);
  if (offset > mr.length || sge.length > mr.length - offset) return {};
  return {mr.address + offset, mr.address + offset + sge.length};
}

// Bytes that two requests share may be the program's by way of either, so no tool guards them.
void Checker::Hold(Request& request, const Buffer& buffer) {
  const bool guarded = KeepOut::has_tool() && request.role == Role::kSink &&
                       reporter_.Wants(Kind::kRecvBufferModified) &&
                       !shadow_.HoldsAny(buffer.range);
  keep_out_.Allow(buffer.range);
  shadow_.Hold(buffer.range, request.role);
  request.buffers.push_back(buffer);
  regions_[buffer.lkey].users.insert(request.id);
  if (request.role == Role::kSink && !IsReceive(request.operation)) {
    request.targets.push_back(buffer.range);
    read_targets_.Add(request.id, buffer.range);
  }
  if (guarded)
    keep_out_.Forbid(buffer.range, std::bind_front(&Checker::ReportAccess, this, request.id));
}

void Checker::Verify(const Request& request) {
  // Its own SGEs may overlap, and would each leave the bytes for the other.
  const bool alone = request.buffers.size() == 1 && !IsWatched(request);
  for (const Buffer& buffer : request.buffers) {
    keep_out_.Allow(buffer.range);
    alone ? shadow_.VerifyBeforeRelease(buffer.range, request.role) : shadow_.Verify(buffer.range);
  }
}

void Checker::Release(Request& request, std::optional<rvt::Key> only) {
  std::erase_if(request.buffers, [&](const Buffer& buffer) {
    if (only && buffer.lkey != only) return false;
    keep_out_.Allow(buffer.range);
    shadow_.Release(buffer.range, request.role);
    regions_[buffer.lkey].users.erase(request.id);
    return true;
  });
  if (IsWatched(request) && request.buffers.empty()) watchpoint_.reset();
}

void Checker::ForgetSendQueue(rvt::Qpn qpn) {
  for (const rvt::WorkId id : qps_[qpn].sends) {
    Request& request = requests_[id];
    ReportIfHeld(Kind::kDestroyWithPendingSends, request, "discarded");
    if (request.role == Role::kSource) Verify(request);
    Release(request);
    ForgetTargets(request);
    requests_.erase(id);
  }
  qps_.erase(qpn);
}

void Checker::Bury(rvt::Key key, DeadKey death) {
  death.serial = next_serial_++;
  dead_keys_[key] = death;
  deaths_.emplace_back(key, death.serial);
  if (deaths_.size() <= kRememberedKeys) return;
  const auto [oldest, serial] = deaths_.front();
  deaths_.pop_front();
  if (dead_keys_[oldest].serial == serial) dead_keys_.erase(oldest);
}

void Checker::OnDamage(Shadow::Damage damage, Role role, Range range) {
  const bool changed = damage == Shadow::Damage::kChanged;
  if (changed && !reporter_.Wants(KindOfChange(role))) return;
  for (const auto& [id, request] : requests_) {
    if (request.role != role) continue;
    for (const Buffer& buffer : request.buffers) {
      const Range part = range.Within(buffer.range);
      if (!part.empty()) ReportDamage(damage, request, buffer, part);
    }
  }
}

// The engine is done with a send whose completion it holds back, and sees no harm. On a slower
// network that send would still be in flight.
void Checker::ReportIfHeld(Kind kind, const Request& request, const char* event, Range range) {
  if (options_.now() >= request.held_until) return;
  const std::string text =
      std::string("a signaled ") + rvt::Name(request.operation) + " had not completed when " +
      (range.empty() ? "its QP was destroyed or reset" : "its source's region was deregistered");
  Report(kind,
         {.qpn = request.qpn,
          .work = request.id,
          .address = range.begin,
          .length = range.size(),
          .text = text},
         {event, reporter_.Here()});
}

void Checker::ReportDamage(Shadow::Damage damage, const Request& request, const Buffer& buffer,
                           Range range) {
  // New pages at the old address look like a change, but the region has lost them.
  uint8_t byte = 0;
  const bool unmapped = damage == Shadow::Damage::kUnmapped ||
                        !memory_.ReadMemory(regions_[buffer.lkey].id, range.begin, {&byte, 1});
  const Kind kind = unmapped ? Kind::kMemoryUnmapped : KindOfChange(request.role);
  const std::optional<CallSite> store =
      IsWatched(request) && !unmapped ? Watchpoint::Store() : std::nullopt;
  const CallSite* changed_at = store ? reporter_.Keep(*store) : nullptr;
  if (!reporter_.Wants(kind, store ? changed_at : request.posted_at)) return;
  // Nothing will reach it now, and registration caches unmap before they deregister.
  if (unmapped && request.retired && !request.signaled) return;

  const bool source = request.role == Role::kSource;
  std::string text = std::string(source ? "the source of a " : "the target of a ") +
                     rvt::Name(request.operation) + (unmapped ? " was unmapped" : " was changed") +
                     (source ? " before its completion was polled" : " before it completed");
  if (!unmapped) {
    text += " (bytes " + std::to_string(range.begin - buffer.range.begin) + " to " +
            std::to_string(range.end - 1 - buffer.range.begin) + " of " +
            std::to_string(buffer.range.size()) + ")";
  }
  const Evidence also = unmapped ? Evidence{"registered", RegisteredAt(range.begin)}
                                 : Evidence{"changed", changed_at};
  reporter_.Report({.kind = kind,
                    .message = text,
                    .qpn = request.qpn,
                    .work = request.id,
                    .wr_id = request.wr_id,
                    .address = range.begin,
                    .length = range.size(),
                    .offset = buffer.offset + (range.begin - buffer.range.begin)},
                   {{"posted", request.posted_at}, also}, changed_at);
}

void Checker::ReportAccess(rvt::WorkId id, Range range, bool is_store, const CallSite& site) {
  options_.with_lock([&] {
    const Request* request = Find(id);
    if (request == nullptr) return;
    const char* event = is_store ? "changed" : "read";
    const std::string text = std::string("the target of a ") + rvt::Name(request->operation) +
                             " was " + event + " before it completed, as AddressSanitizer saw";
    Report(Kind::kRecvBufferModified,
           {.qpn = request->qpn,
            .work = id,
            .address = range.begin,
            .length = range.size(),
            .text = text},
           {event, reporter_.Keep(site)});
  });
}

// The refused request has no identity, so the finding names the last one that was accepted.
void Checker::ReportNeverSignaled(rvt::Problem problem) {
  const std::deque<rvt::WorkId>& queue = qps_[problem.qpn].sends;
  if (!queue.empty()) problem.work = queue.back();
  Report(Kind::kSendQueueNeverSignaled, problem, {"refused", reporter_.Here()});
}

// A key that was never valid is a plain mistake, which its error completion shows on any device.
void Checker::ReportStaleKey(rvt::Problem problem) {
  const bool spoiled = !dead_keys_.contains(problem.key);
  const auto dead = dead_keys_.find(spoiled ? Spoil(problem.key) : problem.key);
  if (dead == dead_keys_.end()) return;
  const DeadKey& death = dead->second;
  std::string text = problem.work.cq_id != 0 ? "a request" : "the peer";
  if (spoiled) {
    problem.text = text += " used a key that was read from an MR or window after its destruction";
    return Report(Kind::kUseAfterDestroy, problem, {"destroyed", death.at},
                  {"created", death.registered_at});
  }
  text += " used key " + Hex(rvt::Raw(problem.key)) + " after it was " + death.event;
  if (death.at == nullptr) text += " by a SEND_WITH_INV that came to QP " + Hex(rvt::Raw(death.by));
  problem.text = text;
  Report(Kind::kStaleKey, problem,
         death.at != nullptr ? Evidence{death.event, death.at}
                             : Evidence{"connected", death.connected_at});
}

void Checker::Report(Kind kind, const rvt::Problem& problem, Evidence also, Evidence more) {
  const Request* request = problem.work == last_receive_.id ? &last_receive_ : Find(problem.work);
  reporter_.Report({.kind = kind,
                    .message = std::string(problem.text),
                    .qpn = problem.qpn,
                    .work = problem.work,
                    .wr_id = request != nullptr ? request->wr_id : problem.wr_id,
                    .address = problem.address,
                    .length = problem.length},
                   {{"posted", request != nullptr ? request->posted_at : nullptr}, also, more});
}

const CallSite* Checker::RegisteredAt(uint64_t address) const {
  for (const auto& [key, region] : regions_) {
    if (region.attributes.backing == rvt::Backing::kNull) continue;
    if (address - region.attributes.address < region.attributes.length) return region.registered_at;
  }
  return nullptr;
}

}  // namespace softrvt::check
