#include "sim/model/ledger.h"

#include <algorithm>
#include <numeric>

#include "net/fault/random.h"

namespace softrvt::sim {
namespace {

using enum rvt::Operation;
using rvt::WcStatus;

constexpr uint32_t kFirstQpn = 0x100;

// What follows from the scenario alone.
std::optional<WcStatus> DoomOf(const Request& request) {
  const WorkSpec& work = *request.work;
  if (work.defect == Defect::kBadLkey) return WcStatus::kLocalProtection;
  if (work.defect == Defect::kMisaligned) return WcStatus::kRemoteInvalidRequest;
  if (work.defect != Defect::kNone) return WcStatus::kRemoteAccess;

  if (request.window && work.has_remote_address() && request.length > 0) {
    const WorkSpec& bind = *request.window->bind->work;
    const Request* invalidation = request.window->invalidation;
    if (work.offset < bind.offset || work.offset + request.length > bind.offset + bind.length() ||
        (invalidation && invalidation->end == request.end)) {
      return WcStatus::kRemoteAccess;
    }
  }

  const std::vector<uint32_t>& room = work.receive_sizes;
  const bool own_receive = request.end->reliable() && !request.end->pair->srq;
  if (own_receive && work.takes_receive() && !work.is_write() && !room.empty() &&
      std::accumulate(room.begin(), room.end(), uint64_t{0}) < request.length) {
    return WcStatus::kRemoteInvalidRequest;
  }
  return std::nullopt;
}

}  // namespace

const char* Name(Invariant invariant) {
  static constexpr const char* kNames[] = {"exact-bytes", "exactly-once", "completion-order",
                                           "safe-memory", "no-leak",      "no-false-error",
                                           "liveness",    "notification"};
  return kNames[rvt::Raw(invariant)];
}

uint64_t Request::operand() const { return net::Random(id).Next(); }

std::optional<uint32_t> Request::immediate() const {
  if (work->operation != kSendWithImmediate && work->operation != kWriteWithImmediate) return {};
  return 0x1d000000 + id;
}

std::string Request::Describe() const {
  return "request " + std::to_string(index + 1) + " (" + Name(work->operation) + " of " +
         std::to_string(length) + " bytes) of " + end->Describe();
}

size_t FaultLog::CountSince(rvt::Time start) const {
  return std::ranges::count_if(disturbances, [start](rvt::Time time) { return time >= start; });
}

std::string End::Describe() const { return pair->name + (side == Side::kFrom ? ".from" : ".to"); }

Ledger::Ledger(const Scenario& scenario) {
  ends_.reserve(2 * scenario.pairs.size());
  fault_logs_.reserve(scenario.pairs.size());
  const PairIndex pairs(scenario);
  for (const PairSpec& pair : scenario.pairs) {
    AddEnds(scenario, pair, pair.reuses.empty() ? nullptr : pairs.Find(pair.reuses));
  }
  active_.resize(ends_.size());
  const auto end_of = [&](const auto& spec) -> End& {
    return ends_[2 * (pairs.Find(spec.qp) - scenario.pairs.data()) + rvt::Raw(spec.side)];
  };
  for (const EventSpec& event : scenario.events) end_of(event).events.push_back(&event);

  size_t total = 0;
  for (const WorkSpec& work : scenario.work) total += work.count;
  requests_.reserve(total);
  for (const WorkSpec& work : scenario.work) {
    End& end = end_of(work);
    for (uint32_t i = 0; i < work.count; ++i) AddRequest(end, work);
  }
}

void Ledger::AddEnds(const Scenario& scenario, const PairSpec& pair, const PairSpec* reused) {
  FaultLog& faults = fault_logs_.emplace_back();
  for (const Side side : {Side::kFrom, Side::kTo}) {
    const size_t index = ends_.size();
    End& end = ends_.emplace_back(
        End{.pair = &pair, .side = side, .attributes = pair.AttributesOf(side), .faults = &faults});
    end.host = scenario.FindHost(pair.host(side)) - scenario.hosts.data();
    end.host_tick = scenario.hosts[end.host].tick;
    end.peer = ends_.data() + (index ^ 1);
    if (reused) {
      end.predecessor = &ends_[2 * (reused - scenario.pairs.data()) + index % 2];
      end.predecessor->heir = &end;
    }
    end.qpn = end.predecessor ? end.predecessor->qpn : rvt::Qpn(kFirstQpn + index);
    // A host has an SRQ for each type of QP, or else UC's duplicates could starve RC.
    end.receive_queue = pair.srq ? &receive_queues_[{end.host, rvt::Raw(pair.type)}]
                                 : &receive_queues_[{index, -1}];
    end.receive_queue->shared = pair.srq;
    end.receive_queue->xrc = pair.type == rvt::QpType::kXrc;
    ++end.receive_queue->qps;
    end.target.role = Region::Role::kTarget;
    end.target.owner = &end;
  }
}

void Ledger::AddRequest(End& end, const WorkSpec& work) {
  Request& request = requests_.emplace_back();
  request.work = &work;
  request.end = &end;
  request.id = requests_.size() - 1;
  request.index = end.requests.size();
  request.length = work.length();
  end.requests.push_back(&request);

  if (work.window != 0) {
    Window& window = *(request.window = &windows_[work.window]);
    if (work.operation == kBindWindow) {
      window.bind = &request;
    } else if (!work.has_remote_address()) {
      window.invalidation = &request;
    }
  }
  if (work.has_remote_address() || work.operation == kBindWindow) {
    // The spare word keeps a misaligned atomic, and an empty READ, within bounds.
    Region& target = work.is_local() ? end.target : end.peer->target;
    target.length = std::max(target.length, (work.offset + work.length() + 15) / 8 * 8);
  }
  if (work.takes_receive()) {
    ReceiveQueue& queue = *end.peer->receive_queue;
    ++queue.total;
    if (!work.is_write()) queue.largest_message = std::max(queue.largest_message, request.length);
    end.peer->incoming.push_back(&request);
  }
  request.doom = DoomOf(request);
}

void Ledger::Violate(Invariant invariant, std::string text) {
  if (!violation_) violation_ = {invariant, now_, std::move(text)};
}

void Ledger::Activate(End& end) { active_[rvt::Raw(end.qpn) - kFirstQpn] = &end; }

End* Ledger::EndOf(rvt::Qpn qpn) const {
  const size_t index = rvt::Raw(qpn) - kFirstQpn;
  return index < active_.size() ? active_[index] : nullptr;
}

}  // namespace softrvt::sim
