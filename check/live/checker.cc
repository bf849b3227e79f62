#include "check/live/checker.h"

#include <unistd.h>

#include <algorithm>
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
      memory_(options_.wrap(*this)),
      shadow_(memory_, std::bind_front(&Checker::OnDamage, this)) {}

bool Checker::ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) {
  if (!memory_.ReadMemory(mr, address, into)) return false;
  shadow_.DeviceRead(address, into);
  return true;
}

size_t Checker::ReadMemoryWithCrc(rvt::MrId mr, uint64_t address, std::span<rvt::CrcSlot> slots) {
  const size_t filled = memory_.ReadMemoryWithCrc(mr, address, slots);
  for (const rvt::CrcSlot& slot : slots.first(filled)) {
    shadow_.DeviceRead(address, slot.bytes);
    address += slot.bytes.size();
  }
  return filled;
}

bool Checker::WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) {
  const Range range{address, address + from.size()};
  shadow_.Verify(range);  // the write will wipe out the evidence
  if (!memory_.WriteMemory(mr, address, from)) {
    shadow_.DeviceChanged(range);
    return false;
  }
  shadow_.DeviceWrote(address, from);
  return true;
}

std::optional<uint64_t> Checker::UpdateWord(rvt::MrId mr, uint64_t address, Operation operation,
                                            uint64_t swap_or_add, uint64_t compare) {
  const Range word{address, address + sizeof(uint64_t)};
  shadow_.Verify(word);
  const auto before = memory_.UpdateWord(mr, address, operation, swap_or_add, compare);
  shadow_.DeviceChanged(word);
  return before;
}

void Checker::OnPosted(const rvt::Posted& posted) {
  Request& request = requests_[posted.id] = {
      .qpn = posted.qpn,
      .id = posted.id,
      .wr_id = posted.wr_id,
      .operation = posted.operation,
      .role = RoleOf(posted.operation),
      .signaled = posted.signaled,
      .posted_at = call_sites_.Here(),
  };
  if (posted.send != nullptr) {
    send_queues_[posted.qpn].push_back(posted.id);
    request.revokes = RevokedBy(*posted.send);
    if (posted.send->inline_data && request.role == Role::kSource) return;
  }
  for (const rvt::Sge& sge : posted.sges) Watch(request, sge);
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
  if (success) Verify(*request);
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
  std::deque<rvt::WorkId>& queue = send_queues_[polled->second.qpn];
  for (; !queue.empty() && queue.front() <= completion.id; queue.pop_front()) {
    Request& request = requests_[queue.front()];
    Verify(request);
    Release(request);
    requests_.erase(queue.front());
  }
}

void Checker::OnQpState(rvt::Qpn qpn, rvt::QpState, const rvt::QpAttributes& after) {
  if (after.state == rvt::QpState::kReset) ForgetSendQueue(qpn);
  if (after.state != rvt::QpState::kError) return;
  // The flush delivers what was held. It brings no completion for an unsignaled send that has
  // succeeded, so for that there is nothing more that the program could wait for.
  for (const rvt::WorkId id : send_queues_[qpn]) {
    Request& request = requests_[id];
    request.held_until = rvt::Time::min();
    if (request.signaled) continue;
    Verify(request);
    Release(request);
  }
}

void Checker::OnRegistered(rvt::MrId, rvt::Key key, const rvt::MrAttributes& attributes) {
  regions_[key] = {.attributes = attributes, .registered_at = call_sites_.Here()};
}

void Checker::OnDeregistered(rvt::MrId, rvt::Key key) {
  for (const rvt::WorkId id : std::exchange(regions_[key].users, {})) {
    Request& request = requests_[id];
    const Range range = std::ranges::find(request.buffers, key, &Buffer::lkey)->range;
    ReportIfHeld(Kind::kMrDeregisteredInUse, request, "deregistered", range);
    if (request.role == Role::kSource) Verify(request);
    Release(request, key);
  }
  regions_.erase(key);
  Bury(key, {.event = "deregistered", .at = call_sites_.Here()});
}

void Checker::OnKeyInvalidated(rvt::Key key, rvt::Qpn by) {
  DeadKey death{.event = "invalidated", .by = by};
  if (by == rvt::Qpn{}) {
    death.at = call_sites_.Here();
  } else {
    for (const rvt::WorkId id : send_queues_[by]) {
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
      return Report(Kind::kMrDeregisteredInUse, problem, {"deregistered", call_sites_.Here()});
    case kSendsDiscarded:
      return Report(Kind::kDestroyWithPendingSends, problem, {"discarded", call_sites_.Here()});
    case kCqOverrun:
      return Report(Kind::kCqOverrun, problem);
    case kHoldCutShort:
    case kReadDepthExceeded:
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
void Checker::Watch(Request& request, const rvt::Sge& sge) {
  const auto region = regions_.find(sge.lkey);
  if (region == regions_.end() || sge.length == 0) return;
  const rvt::MrAttributes& mr = region->second.attributes;
  const uint64_t offset = sge.address - (mr.access & rvt::kZeroBased ? 0 : mr.iova);
  if (offset > mr.length || sge.length > mr.length - offset) return;

  const Range range{mr.address + offset, mr.address + offset + sge.length};
  shadow_.Hold(range, request.role);
  request.buffers.push_back({sge.lkey, range});
  region->second.users.insert(request.id);
}

void Checker::Verify(const Request& request) {
  // Its own SGEs may overlap, and would each leave the bytes for the other.
  const bool alone = request.buffers.size() == 1;
  for (const Buffer& buffer : request.buffers) {
    alone ? shadow_.VerifyBeforeRelease(buffer.range, request.role) : shadow_.Verify(buffer.range);
  }
}

void Checker::Release(Request& request, std::optional<rvt::Key> only) {
  std::erase_if(request.buffers, [&](const Buffer& buffer) {
    if (only && buffer.lkey != only) return false;
    shadow_.Release(buffer.range, request.role);
    regions_[buffer.lkey].users.erase(request.id);
    return true;
  });
}

void Checker::ForgetSendQueue(rvt::Qpn qpn) {
  for (const rvt::WorkId id : send_queues_[qpn]) {
    Request& request = requests_[id];
    ReportIfHeld(Kind::kDestroyWithPendingSends, request, "discarded");
    if (request.role == Role::kSource) Verify(request);
    Release(request);
    requests_.erase(id);
  }
  send_queues_.erase(qpn);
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
  if (changed && options_.suppressed[rvt::Raw(KindOfChange(role))]) return;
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
         {event, call_sites_.Here()});
}

void Checker::ReportDamage(Shadow::Damage damage, const Request& request, const Buffer& buffer,
                           Range range) {
  const bool unmapped = damage == Shadow::Damage::kUnmapped;
  const Kind kind = unmapped ? Kind::kMemoryUnmapped : KindOfChange(request.role);
  if (reported_.contains({kind, request.posted_at})) return;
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
  Report(kind,
         {.qpn = request.qpn,
          .work = request.id,
          .address = range.begin,
          .length = range.size(),
          .text = text},
         {"registered", unmapped ? RegisteredAt(range.begin) : nullptr});
}

// The refused request has no identity, so the finding names the last one that was accepted.
void Checker::ReportNeverSignaled(rvt::Problem problem) {
  const std::deque<rvt::WorkId>& queue = send_queues_[problem.qpn];
  if (!queue.empty()) problem.work = queue.back();
  Report(Kind::kSendQueueNeverSignaled, problem, {"refused", call_sites_.Here()});
}

// A key that was never valid is a plain mistake, which its error completion shows on any device.
void Checker::ReportStaleKey(const rvt::Problem& problem) {
  const auto dead = dead_keys_.find(problem.key);
  if (dead == dead_keys_.end()) return;
  const DeadKey& death = dead->second;
  std::string text = std::string(problem.work.cq_id != 0 ? "a request" : "the peer") +
                     " used key " + Hex(rvt::Raw(problem.key)) + " after it was " + death.event;
  if (death.at == nullptr) text += " by a SEND_WITH_INV that came to QP " + Hex(rvt::Raw(death.by));
  rvt::Problem stale = problem;
  stale.text = text;
  Report(Kind::kStaleKey, stale, {death.event, death.at});
}

void Checker::Report(Kind kind, const rvt::Problem& problem, Evidence also) {
  const Request* request = problem.work == last_receive_.id ? &last_receive_ : Find(problem.work);
  const Evidence post{"posted", request != nullptr ? request->posted_at : nullptr};
  if (options_.suppressed[rvt::Raw(kind)]) return;
  if (!reported_.emplace(kind, post.site != nullptr ? post.site : also.site).second) return;

  Finding finding{
      .kind = kind,
      .pid = static_cast<uint32_t>(getpid()),
      .message = std::string(problem.text),
      .qpn = problem.qpn,
      .work = problem.work,
      .wr_id = request != nullptr ? request->wr_id : problem.wr_id,
      .address = problem.address,
      .length = problem.length,
  };
  for (const Evidence& evidence : {post, also}) {
    if (evidence.site != nullptr)
      finding.stacks.push_back({evidence.event, Locate(*evidence.site)});
  }
  options_.report(finding);
}

const CallSite* Checker::RegisteredAt(uint64_t address) const {
  for (const auto& [key, region] : regions_) {
    if (address - region.attributes.address < region.attributes.length) return region.registered_at;
  }
  return nullptr;
}

}  // namespace softrvt::check
