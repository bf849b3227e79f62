#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "sim/scenario/scenario.h"

namespace softrvt::sim {
namespace {

using enum rvt::Operation;
using rvt::QpType;

constexpr size_t kMaxHosts = 200;
constexpr size_t kMaxPairs = 10'000;
constexpr uint64_t kMaxRequests = 1'000'000;
constexpr uint64_t kMaxReach = 1 << 30;

struct Complaint {
  const char* key;
  std::string expected;
};
using Verdict = std::optional<Complaint>;

// What the entries before the one being checked have done.
using ReusedPairs = std::set<const PairSpec*>;
struct WindowUse {
  const WorkSpec* bind = nullptr;
  bool invalidated = false;
};
using WindowUses = std::map<uint32_t, WindowUse>;

template <typename Spec>
std::string OneOf(const char* noun, const std::vector<Spec>& specs) {
  std::string names;
  for (const Spec& spec : specs) names += (names.empty() ? "" : ", ") + spec.name;
  return std::string("the name of a ") + noun + " (" + names + ")";
}

Verdict CheckHostName(const Scenario& scenario, const char* key, const std::string& name) {
  if (scenario.FindHost(name)) return std::nullopt;
  return Complaint{key, OneOf("host", scenario.hosts)};
}

Verdict Check(const Scenario& scenario, const HostSpec& host) {
  if (&host - scenario.hosts.data() >= ptrdiff_t{kMaxHosts}) {
    return Complaint{"name", "at most " + std::to_string(kMaxHosts) + " hosts"};
  }
  if (scenario.FindHost(host.name) != &host) return Complaint{"name", "a name of its own"};
  if (host.tid.page_bytes != scenario.hosts[0].tid.page_bytes) {
    return Complaint{"tid", "the same page size on every host"};
  }
  return std::nullopt;
}

Verdict Check(const Scenario& scenario, const PairSpec& pair, const PairIndex& pairs,
              ReusedPairs& reused) {
  if (&pair - scenario.pairs.data() >= ptrdiff_t{kMaxPairs}) {
    return Complaint{"name", "at most " + std::to_string(kMaxPairs) + " pairs"};
  }
  if (pairs.Find(pair.name) != &pair) return Complaint{"name", "a name of its own"};
  if (Verdict verdict = CheckHostName(scenario, "from", pair.from)) return verdict;
  if (Verdict verdict = CheckHostName(scenario, "to", pair.to)) return verdict;
  if (pair.cm && pair.type == QpType::kUc) return Complaint{"cm", "false on UC"};
  if (pair.type == QpType::kXrc && pair.cm) return Complaint{"cm", "false on XRC"};
  if (pair.type == QpType::kXrc && !pair.srq) return Complaint{"srq", "true on XRC"};
  if (pair.reject && !pair.cm) return Complaint{"reject", "false without cm"};
  if (pair.peer_mtu && !IsReliable(pair.type))
    return Complaint{"peer_mtu", "same, but on RC and XRC"};
  if (pair.cm && pair.AttributesOf(Side::kFrom) != pair.AttributesOf(Side::kTo)) {
    return Complaint{"cm", "false for ends whose attributes differ"};
  }
  if (pair.reuses.empty()) return std::nullopt;
  const PairSpec* old = pairs.Find(pair.reuses);
  const bool first_heir = reused.insert(old).second;
  if (!old || old >= &pair || !first_heir || old->type != pair.type || old->from != pair.from ||
      old->to != pair.to || old->srq != pair.srq || old->send_queue != pair.send_queue) {
    return Complaint{"reuses",
                     "an earlier pair that no other reuses, with the same type, hosts, srq and "
                     "send_queue"};
  }
  return std::nullopt;
}

Verdict CheckWindow(const WorkSpec& work, WindowUses& windows) {
  const bool invalidates =
      work.operation == kLocalInvalidate || work.operation == kSendWithInvalidate;
  const bool binds = work.operation == kBindWindow;
  if (work.window == 0) {
    return binds || invalidates ? Verdict({"window", "a window's number"}) : std::nullopt;
  }
  if (!binds && !invalidates && !work.has_remote_address()) {
    return Complaint{"window", "no window for this operation"};
  }
  if ((binds || invalidates) && work.count != 1) return Complaint{"count", "1 for this operation"};
  WindowUse& use = windows[work.window];
  const WorkSpec* bind = binds ? std::exchange(use.bind, &work) : use.bind;
  if (invalidates && std::exchange(use.invalidated, true)) {
    return Complaint{"window", "a window that nothing else invalidates"};
  }
  if (binds && work.length() == 0) return Complaint{"size", "the size of the window"};
  if (binds) return bind ? Verdict({"window", "a number that no other bind has"}) : std::nullopt;
  if (!bind || bind->qp != work.qp || (bind->side == work.side) != work.is_local()) {
    return Complaint{"window", work.is_local() ? "a window that this end binds earlier"
                                               : "a window that the other end binds earlier"};
  }
  if (invalidates && bind->window_type != 2) return Complaint{"window", "a window of type 2"};
  return std::nullopt;
}

Verdict CheckDefect(const PairSpec& pair, const WorkSpec& work) {
  switch (work.defect) {
    case Defect::kNone:
      return std::nullopt;
    case Defect::kBadLkey:
      if (IsReliable(pair.type) && !work.is_local() && work.operation != kAtomicWrite &&
          !work.inline_data && work.length() > 0) {
        return std::nullopt;
      }
      return Complaint{"defect", "bad-lkey only on an RC or XRC request with a registered buffer"};
    case Defect::kMisaligned:
      if (work.is_atomic() && work.window == 0) return std::nullopt;
      return Complaint{"defect", "misaligned only on an atomic with no window"};
    default:
      if (work.has_remote_address() && work.length() > 0 && work.window == 0) return std::nullopt;
      return Complaint{"defect",
                       "this defect only on a WRITE, READ or atomic with a size and no window"};
  }
}

Verdict CheckTransport(const PairSpec& pair, const WorkSpec& work) {
  const bool sends = work.operation == kSend || work.operation == kSendWithImmediate;
  if (pair.type == QpType::kUd && !sends) return Complaint{"op", "send or send-with-imm on UD"};
  if (pair.type == QpType::kUc && !sends && !work.is_write()) {
    return Complaint{"op", "a SEND or WRITE, with or without immediate, on UC"};
  }
  if (pair.type == QpType::kUd && work.length() > pair.mtu) {
    return Complaint{"size", "at most the MTU on UD"};
  }
  return std::nullopt;
}

Verdict Check(const Scenario& scenario, const WorkSpec& work, const PairIndex& pairs,
              WindowUses& windows) {
  const PairSpec* pair = pairs.Find(work.qp);
  if (!pair) return Complaint{"qp", OneOf("qp", scenario.pairs)};
  if (work.offset + work.length() > kMaxReach) {
    return Complaint{"size", "at most 1GiB, together with the offset"};
  }
  if (std::accumulate(work.receive_sizes.begin(), work.receive_sizes.end(), uint64_t{0}) >
      kMaxReach) {
    return Complaint{"receive_size", "at most 1GiB"};
  }
  if (work.is_atomic() && work.offset % 8 != 0) return Complaint{"offset", "a multiple of 8"};
  if (work.inline_data &&
      !((work.takes_receive() || work.is_write()) && work.length() <= kMaxInlineBytes)) {
    return Complaint{"inline", "false, but for a SEND or WRITE of at most 1KiB"};
  }
  if (Verdict verdict = CheckTransport(*pair, work)) return verdict;
  if (Verdict verdict = CheckDefect(*pair, work)) return verdict;
  return CheckWindow(work, windows);
}

Verdict Check(const Scenario& scenario, const EventSpec& event, const PairIndex& pairs) {
  const PairSpec* pair = pairs.Find(event.qp);
  if (!pair) return Complaint{"qp", OneOf("qp", scenario.pairs)};
  if (event.action == Upset::kDeregisterReceive && (pair->srq || pair->type != QpType::kRc)) {
    return Complaint{"action", "deregister-receive only on an RC pair with no SRQ"};
  }
  if (event.action == Upset::kArmSrq && !pair->srq) {
    return Complaint{"action", "arm-srq only on a pair with an SRQ"};
  }
  return std::nullopt;
}

Verdict Check(const Scenario& scenario, const Between& between) {
  if (!between.from.empty()) {
    if (Verdict verdict = CheckHostName(scenario, "from", between.from)) return verdict;
  }
  return between.to.empty() ? std::nullopt : CheckHostName(scenario, "to", between.to);
}

Verdict Check(const Scenario& scenario, const LinkSpec& link) {
  return Check(scenario, link.between);
}

Verdict Check(const Scenario& scenario, const PartitionSpec& partition) {
  return Check(scenario, partition.between);
}

// What a failure rule should have been; empty if it is right.
std::string ExpectedOf(const Scenario& scenario, const net::Failure& failure) {
  using enum net::Failure::Kind;
  if (failure.kind != kPortDown && failure.kind != kPartition && failure.kind != kFailCompletion) {
    return "a failure that the engine sees (port down, partition or fail completion; the others "
           "need `softrvt run`)";
  }
  if (failure.device != 0) return "softrvt0, a simulated host's only device,";
  for (const std::string& host : {failure.host, failure.other_host}) {
    if (!host.empty() && !scenario.FindHost(host)) return OneOf("host", scenario.hosts);
  }
  return "";
}

template <typename Spec>
std::optional<Flaw> CheckAll(const Scenario& scenario, const char* table,
                             const std::vector<Spec>& specs, auto&... context) {
  for (size_t i = 0; i < specs.size(); ++i) {
    if (Verdict verdict = Check(scenario, specs[i], context...)) {
      return Flaw{table, i, verdict->key, verdict->expected};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Flaw> FindFlaw(const Scenario& scenario) {
  const PairIndex pairs(scenario);
  ReusedPairs reused;
  WindowUses windows;
  if (auto flaw = CheckAll(scenario, "host", scenario.hosts)) return flaw;
  if (auto flaw = CheckAll(scenario, "qp", scenario.pairs, pairs, reused)) return flaw;
  if (auto flaw = CheckAll(scenario, "work", scenario.work, pairs, windows)) return flaw;
  if (auto flaw = CheckAll(scenario, "event", scenario.events, pairs)) return flaw;
  if (auto flaw = CheckAll(scenario, "link", scenario.links)) return flaw;
  if (auto flaw = CheckAll(scenario, "partition", scenario.partitions)) return flaw;
  uint64_t requests = 0;
  for (size_t i = 0; i < scenario.work.size(); ++i) {
    requests += scenario.work[i].count;
    if (requests > kMaxRequests) return Flaw{"work", i, "count", "at most 1000000 requests in all"};
  }
  for (const net::Rule& rule : scenario.faults.rules) {
    if (rule.host.empty() || scenario.FindHost(rule.host)) continue;
    return Flaw{"faults", 0, "rules",
                OneOf("host", scenario.hosts) + " in '" + net::FormatRule(rule) + "'"};
  }
  for (const net::Failure& failure : scenario.faults.failures) {
    const std::string expected = ExpectedOf(scenario, failure);
    if (expected.empty()) continue;
    return Flaw{"faults", 0, "rules", expected + " in '" + FormatFailure(failure) + "'"};
  }
  return std::nullopt;
}

}  // namespace softrvt::sim
