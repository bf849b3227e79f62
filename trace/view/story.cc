#include "trace/view/story.h"

#include <map>
#include <tuple>

#include "rvt/wire/psn.h"

namespace softrvt::trace {
namespace {

using enum EventType;
using QpKey = std::pair<std::string_view, uint32_t>;  // a host and a QPN

// Equal texts have equal addresses, which are much quicker to compare.
uintptr_t IdOf(std::string_view text) { return reinterpret_cast<uintptr_t>(text.data()); }

// A packet and its retransmissions look alike at both ends.
auto LookOf(const Event& packet) {
  return std::tuple(packet.psn, packet.sequence, packet.generation, packet.to_qp, packet.syndrome,
                    IdOf(packet.name), IdOf(packet.cm), IdOf(packet.from), IdOf(packet.to));
}
using Look = decltype(LookOf(Event()));

class PacketJoiner {
 public:
  PacketJoiner(const Trace& trace, Story& story) : events_(trace.events), links_(story.links) {}

  void Run() {
    JoinMishaps(kSend, kFault);
    JoinMishaps(kReceive, kDrop);
    for (size_t i = 0; i < events_.size(); ++i) {
      if (events_[i].type == kSend) OnSend(i);
      if (events_[i].type == kReceive && !IsDamaged(i)) OnReceive(i);
    }
  }

 private:
  // A mishap belongs to the newest packet that looks like it and has none yet.
  void JoinMishaps(EventType packet_type, EventType mishap_type) {
    std::map<Look, std::vector<size_t>> packets;
    for (const Event& event : events_) {
      if (event.type == mishap_type) packets[LookOf(event)];
    }
    for (size_t i = 0; i < events_.size(); ++i) {
      const Event& event = events_[i];
      if (event.type != packet_type && event.type != mishap_type) continue;
      const auto alike = packets.find(LookOf(event));
      if (alike == packets.end()) continue;
      if (event.type == packet_type) {
        alike->second.push_back(i);
      } else if (!alike->second.empty()) {
        links_[alike->second.back()].mishap = i;
        links_[i].joined = true;
        alike->second.pop_back();
      }
    }
  }

  std::string_view ActionOn(size_t send) const {
    return links_[send].mishap == kNone ? "" : events_[links_[send].mishap].outcome;
  }

  bool IsDamaged(size_t receive) const {
    const size_t drop = links_[receive].mishap;
    return drop != kNone &&
           (events_[drop].cause == "bad-icrc" || events_[drop].cause == "malformed");
  }

  void OnSend(size_t send) {
    const std::string_view action = ActionOn(send);
    if (action == "drop" || action == "corrupt") return;
    std::vector<size_t>& alike = in_flight_[LookOf(events_[send])].sends;
    alike.insert(alike.end(), action == "duplicate" ? 2 : 1, send);
  }

  // Takes the oldest send that looks like it. One that has been overtaken, although no fault held
  // it, was lost without a record, as in a full socket.
  void OnReceive(size_t receive) {
    const Event& event = events_[receive];
    const auto found = in_flight_.find(LookOf(event));
    if (found == in_flight_.end()) return;
    auto& [sends, next] = found->second;
    size_t& newest = newest_arrived_[{IdOf(event.from), IdOf(event.to)}];
    while (next + 1 < sends.size() && sends[next] < newest && ActionOn(sends[next]).empty()) ++next;
    const size_t send = sends[next++];
    if (next == sends.size()) in_flight_.erase(found);
    newest = std::max(newest, send);
    links_[receive].send = send;
    if (links_[send].arrival == kNone) links_[send].arrival = receive;
  }

  struct Flights {
    std::vector<size_t> sends;
    size_t next = 0;
  };

  const std::vector<Event>& events_;
  std::vector<Links>& links_;
  std::map<Look, Flights> in_flight_;
  std::map<std::pair<uintptr_t, uintptr_t>, size_t> newest_arrived_;
};

// The work behind each PSN of one requester.
class PsnOwners {
 public:
  void Add(uint32_t psn, size_t work) {
    latest_ = latest_.Nearest(psn);
    if (starts_.empty() || Find(psn) != work) starts_[latest_] = work;
  }
  size_t Find(uint32_t psn) const {
    const auto after = starts_.upper_bound(latest_.Nearest(psn));
    return after == starts_.begin() ? kNone : std::prev(after)->second;
  }

 private:
  rvt::Psn latest_;
  std::map<rvt::Psn, size_t> starts_;
};

class WorkJoiner {
 public:
  WorkJoiner(const Trace& trace, Story& story)
      : events_(trace.events), links_(story.links), works_(story.works) {}

  void Run() {
    for (size_t i = 0; i < events_.size(); ++i) {
      if (events_[i].work.cq_id != 0) OnNamedWork(i);
      OnEvent(i);
    }
  }

 private:
  struct Qp {
    size_t last_request = kNone;  // received
    size_t last_response = kNone;
  };

  void OnNamedWork(size_t index) {
    const Event& event = events_[index];
    const auto [found, is_new] = by_id_.try_emplace({event.host, event.work}, works_.size());
    if (is_new) works_.push_back({event.host, event.work});
    links_[index].work = found->second;
    Work& work = works_[found->second];
    if (event.qp != 0) work.qp = event.qp;
    if (event.type == kPost) work.post = index;
    if (event.type == kComplete || event.type == kDiscard) work.end = index;
    if (event.type == kComplete && event.outcome == "SUCCESS") {
      const Qp& qp = qps_[{event.host, event.qp}];
      const size_t last = event.name.starts_with("RECV") ? qp.last_request : qp.last_response;
      if (last > work.post) work.last_packet = last;
    }
  }

  void OnEvent(size_t index) {
    const Event& event = events_[index];
    Links& links = links_[index];
    Qp& qp = qps_[{event.host, event.qp}];
    const bool is_packet = event.type == kSend || event.type == kReceive;
    if (is_packet && links.send != kNone) {
      links.work = links_[links.send].work;
    } else if (is_packet && event.response && event.psn) {
      links.work = owners_[{event.to, event.to_qp}].Find(*event.psn);
    } else if (event.type == kSend && event.psn) {
      owners_[{event.from, event.qp}].Add(*event.psn, links.work);
    } else if (event.type == kQpState && !event.from.empty()) {
      owners_.erase({event.from, event.qp});
      qp = {};
    } else if (event.type == kMrGet) {
      if (links.work == kNone && qp.last_request != kNone)
        links.work = links_[qp.last_request].work;
      references_[{event.host, event.reference}] = links.work;
    } else if (event.type == kMrPut) {
      if (auto taken = references_.extract({event.host, event.reference})) {
        links.work = taken.mapped();
      }
    }
    if (event.type == kReceive) (event.response ? qp.last_response : qp.last_request) = index;
  }

  const std::vector<Event>& events_;
  std::vector<Links>& links_;
  std::vector<Work>& works_;
  std::map<std::pair<std::string_view, rvt::WorkId>, size_t> by_id_;
  std::map<QpKey, Qp> qps_;
  std::map<std::pair<std::string_view, uint32_t>, PsnOwners> owners_;  // by endpoint and QPN
  std::map<std::pair<std::string_view, uint64_t>, size_t> references_;
};

void FollowOne(const Trace& trace, const Story& story, size_t index, std::vector<bool>& shown) {
  const Work& work = story.works[index];
  size_t sender = kNone;  // the request that filled this receive
  if (work.last_packet != kNone) {
    const Links& last = story.links[work.last_packet];
    shown[work.last_packet] = true;
    if (last.send != kNone) shown[last.send] = true;
    if (!trace.events[work.last_packet].response) sender = last.work;
  }
  std::set<QpKey> qps = {{work.host, work.qp}};
  for (size_t i = 0; i < trace.events.size(); ++i) {
    const Event& event = trace.events[i];
    const size_t owner = story.links[i].work;
    const bool is_packet = event.type == kSend || event.type == kReceive;
    if (owner == index || (is_packet && owner == sender && sender != kNone)) {
      shown[i] = true;
      qps.emplace(event.host, event.qp);
    } else if (event.type == kTimer || event.type == kMark || event.type == kProblem ||
               event.type == kQpState) {
      if (i > work.post && i < work.end && qps.contains({event.host, event.qp})) shown[i] = true;
    }
  }
}

}  // namespace

Story Join(const Trace& trace) {
  Story story{.links = std::vector<Links>(trace.events.size())};
  PacketJoiner(trace, story).Run();
  WorkJoiner(trace, story).Run();
  return story;
}

bool WorkFilter::Matches(const Work& work) const {
  return work.id.cid == cid && work.id.cq_id == cq_id.value_or(work.id.cq_id) &&
         (host.empty() || work.host == host);
}

std::vector<bool> Follow(const Trace& trace, const Story& story, const WorkFilter& filter) {
  std::vector<bool> shown(trace.events.size());
  for (size_t work = 0; work < story.works.size(); ++work) {
    if (filter.Matches(story.works[work])) FollowOne(trace, story, work, shown);
  }
  return shown;
}

}  // namespace softrvt::trace
