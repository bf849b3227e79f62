#include "sim/search/shrink.h"

#include <algorithm>

#include "rvt/wire/header.h"
#include "sim/scenario/fields.h"
#include "sim/search/packet_log.h"

namespace softrvt::sim {
namespace {

// Counted in packets and not in seconds, so that every machine arrives at the same scenario.
constexpr uint64_t kPacketAllowance = 4'000'000;
constexpr uint64_t kPacketsPerRun = 50;  // what setting one up costs
constexpr int kSeedsPerCandidate = 12;
constexpr uint32_t kNearTheWrap = 1000;

// The ordinals by which a rule names a packet.
net::Rule RuleFor(const PacketLog::Entry& entry) {
  return {.action = entry.fault.action,
          .duration = entry.fault.duration,
          .kind = entry.tag.kind,
          .qp_ordinal = entry.tag.qp_ordinal,
          .work_ordinal = entry.tag.work_ordinal,
          .offset = entry.tag.offset};
}

class Shrinker {
 public:
  Shrinker(Scenario failing, rvt::Mutant mutant)
      : best_(std::move(failing)),
        mutant_(mutant),
        invariant_(Simulate(best_, mutant).violation.value().invariant) {}

  Scenario Run() && {
    // While faults are left to chance, a smaller workload gets several seeds to fail with.
    while (CutWorkload()) {
    }
    PinFaults();
    for (bool changed = true; changed;) {
      changed = Remove([](Scenario& s) -> auto& { return s.faults.rules; });
      changed |= CutWorkload();
      changed |= Simplify();
    }
    ShortenRules();
    return std::move(best_);
  }

 private:
  bool Fails(const Scenario& scenario) {
    const Outcome outcome = Simulate(scenario, mutant_);
    packets_ += outcome.packets + kPacketsPerRun;
    return outcome.violation && outcome.violation->invariant == invariant_;
  }

  bool Try(Scenario candidate) {
    if (candidate.work.empty() || FindFlaw(candidate)) return false;
    for (int i = candidate.faults.has_chance() ? kSeedsPerCandidate : 1; i > 0;
         --i, ++candidate.seed) {
      if (packets_ > kPacketAllowance) break;
      if (!Fails(candidate)) continue;
      best_ = std::move(candidate);
      return true;
    }
    return false;
  }

  template <typename Edit>
  bool TryEdit(Edit edit) {
    Scenario candidate = best_;
    edit(candidate);
    return Try(std::move(candidate));
  }

  // With fewer requests or QPs, those that rules name may have moved up by one.
  bool TryRenumbered(const Scenario& candidate) {
    for (const auto ordinal : {&net::Rule::work_ordinal, &net::Rule::qp_ordinal}) {
      Scenario renumbered = candidate;
      for (net::Rule& rule : renumbered.faults.rules) {
        if ((rule.*ordinal) > 1) --*(rule.*ordinal);
      }
      if (renumbered.faults != candidate.faults && Try(renumbered)) return true;
    }
    return false;
  }

  // With one request fewer, the PSNs may have to start later to wrap where they did.
  bool TryLaterPsns(const Scenario& candidate) {
    if (candidate.work.size() == best_.work.size()) return false;
    for (const auto first : {&PairSpec::psn, &PairSpec::peer_psn}) {
      Scenario moved = candidate;
      bool any = false;
      for (PairSpec& pair : moved.pairs) {
        if (pair.*first == rvt::kMask24 || rvt::kMask24 - pair.*first > kNearTheWrap) continue;
        ++(pair.*first);
        any = true;
      }
      if (any && Try(moved)) return true;
    }
    return false;
  }

  // Removes runs of a list's items, from long runs down to single ones.
  template <typename List>
  bool Remove(List list_of) {
    bool removed = false;
    for (size_t run = list_of(best_).size(); run > 0; run /= 2) {
      for (size_t end = list_of(best_).size(); end > 0; end -= std::min(end, run)) {
        Scenario candidate = best_;
        auto& list = list_of(candidate);
        list.erase(list.begin() + (end - std::min(end, run)), list.begin() + end);
        removed |=
            Try(candidate) || (run == 1 && (TryRenumbered(candidate) || TryLaterPsns(candidate)));
      }
    }
    return removed;
  }

  bool CutWorkload() {
    bool changed = Remove([](Scenario& s) -> auto& { return s.events; });
    changed |= Remove([](Scenario& s) -> auto& { return s.partitions; });
    changed |= Remove([](Scenario& s) -> auto& { return s.faults.failures; });
    changed |= Remove([](Scenario& s) -> auto& { return s.work; });
    changed |= Remove([](Scenario& s) -> auto& { return s.pairs; });
    changed |= Remove([](Scenario& s) -> auto& { return s.hosts; });
    changed |= Remove([](Scenario& s) -> auto& { return s.links; });
    for (size_t i = 0; i < best_.work.size(); ++i) changed |= CutRequest(i);
    return changed;
  }

  bool CutRequest(size_t index) {
    bool changed = false;
    while (best_.work[index].count > 1 && TryEdit([&](Scenario& s) { s.work[index].count /= 2; })) {
      changed = true;
    }
    const auto try_length = [&](uint64_t length) {
      return TryEdit([&](Scenario& s) { s.work[index].sizes = {static_cast<uint32_t>(length)}; });
    };
    const uint64_t page = best_.hosts[0].tid.page_bytes;
    while (!best_.work[index].is_atomic()) {
      const WorkSpec& work = best_.work[index];
      const uint64_t length = work.length();
      if (!(work.sizes.size() > 1 && try_length(length)) &&
          !(length > 1 && try_length(length / 2)) &&
          !(length > page && try_length((length - 1) / page * page))) {
        break;
      }
      changed = true;
    }
    return changed;
  }

  // Replaces chance by a rule for each fault that it caused.
  void PinFaults() {
    if (!best_.faults.has_chance()) return;
    PacketLog log;
    Simulate(best_, mutant_, &log);
    Scenario pinned = best_;
    pinned.faults = {.rules = best_.faults.rules, .failures = best_.faults.failures};
    for (size_t i = 0; i < log.entries().size(); ++i) {
      const PacketLog::Entry& entry = log.entries()[i];
      if (entry.fault.action == net::Action::kPass || entry.fault.rule >= 0) continue;
      pinned.faults.rules.push_back(log.Aim(RuleFor(entry), i, best_));
    }
    if (Fails(pinned)) best_ = std::move(pinned);
  }

  // Tries the default for each setting of one table.
  template <typename Locate>
  bool Reset(Locate locate) {
    std::remove_reference_t<decltype(locate(best_))> plain;
    const std::vector<Field> defaults = FieldsOf(plain);
    Scenario candidate = best_;
    const std::vector<Field> fields = FieldsOf(locate(candidate));
    bool changed = false;
    for (size_t i = 0; i < fields.size(); ++i) {
      const Field::Words before = fields[i].get();
      if (fields[i].required || before == defaults[i].get()) continue;
      fields[i].set(defaults[i].get());
      if (Try(candidate)) {
        changed = true;
      } else {
        fields[i].set(before);
      }
    }
    return changed;
  }

  bool Simplify() {
    bool changed = best_.recovery != rvt::Recovery::kClassic &&
                   TryEdit([](Scenario& s) { s.recovery = rvt::Recovery::kClassic; });
    for (size_t i = 0; i < best_.hosts.size(); ++i) {
      changed |= Reset([i](Scenario& s) -> auto& { return s.hosts[i]; });
      changed |= Reset([i](Scenario& s) -> auto& { return s.hosts[i].tid; });
    }
    for (size_t i = 0; i < best_.links.size(); ++i) {
      changed |= Reset([i](Scenario& s) -> auto& { return s.links[i]; });
    }
    for (size_t i = 0; i < best_.pairs.size(); ++i) {
      changed |= Reset([i](Scenario& s) -> auto& { return s.pairs[i]; });
    }
    for (size_t i = 0; i < best_.work.size(); ++i) {
      changed |= Reset([i](Scenario& s) -> auto& { return s.work[i]; });
    }
    return changed;
  }

  // "drop 1st write of request 2 at offset 512 on qp 1" becomes "drop 5th write".
  void ShortenRules() {
    PacketLog log;
    Simulate(best_, mutant_, &log);
    Scenario shortened = best_;
    for (net::Rule& rule : shortened.faults.rules) {
      if (!rule.work_ordinal || rule.first != rule.last) continue;
      for (size_t i = 0; i < log.entries().size(); ++i) {
        if (!rule.Counts(log.entries()[i].tag) || log.Aim(rule, i, best_) != rule) continue;
        rule.qp_ordinal = rule.work_ordinal = rule.offset = std::nullopt;
        rule = log.Aim(rule, i, best_);
        break;
      }
    }
    if (Fails(shortened)) best_ = std::move(shortened);
  }

  Scenario best_;
  const rvt::Mutant mutant_;
  const Invariant invariant_;
  uint64_t packets_ = 0;
};

}  // namespace

Scenario Shrink(Scenario failing, rvt::Mutant mutant) {
  return Shrinker(std::move(failing), mutant).Run();
}

}  // namespace softrvt::sim
