// No expression here draws twice, unless the language fixes the order (a braced list, &&, ?:):
// compilers evaluate arguments and operands in different orders, and a seed must mean one thing.
#include "net/fault/random.h"

#include <algorithm>

#include "rvt/wire/header.h"
#include "sim/scenario/scenario.h"

namespace softrvt::sim {
namespace {

using namespace std::chrono_literals;
using enum rvt::Operation;
using rvt::Duration;
using rvt::QpType;

// Each seed first picks a character, such as a few operations or a single kind of fault, since
// extremes find more than an even mix does.
class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(net::Random::From({seed})) {
    scenario_.seed = seed;
    page_ = random_.Pick({256, 256, 256, 512, 1024});
    timeout_ = random_.Between(8, 12);
    rnr_timer_ = random_.Between(8, 24);
    favours_tid_ = random_.Chance(0.5);
    scarce_ = random_.Chance(0.5);
    late_receives_ = random_.Chance(0.3);
  }

  Scenario Generate() && {
    for (int i = random_.Chance(0.15) ? 3 : 2; i > 0; --i) AddHost();
    AddLink();
    for (int i = random_.Pick({1, 1, 2, 2, 3, 4}); i > 0; --i) AddPair();
    if (random_.Chance(0.1)) AddHeir();
    ChooseOperations();
    const int requests = random_.Between(1, random_.Pick({8, 24, 24, 48, 48, 120}));
    for (int i = 0; i < requests; ++i) AddWork();
    if (random_.Chance(0.05)) AddDefect();
    if (random_.Chance(0.1)) AddUpset();
    if (random_.Chance(0.08)) AddEvent(Upset::kPause);
    if (random_.Chance(0.3)) AddQueueEvents();
    if (random_.Chance(0.92)) AddFaults();
    if (random_.Chance(0.05)) AddLastingFault();
    if (random_.Chance(0.04)) AddPartition();
    if (random_.Chance(0.3)) scenario_.recovery = rvt::Recovery::kAdaptive;
    if (random_.Chance(0.05)) AddOutage();
    if (random_.Chance(0.01)) AddFailedCompletion();
    if (random_.Chance(0.4)) ChangeToXrc();
    return std::move(scenario_);
  }

 private:
  Duration UpTo(Duration limit) { return Duration(random_.Between(0, limit.count())); }
  Duration ack_timeout() const { return rvt::AckTimeoutOf(timeout_); }
  Duration SomePause() {
    return UpTo(random_.Pick<Duration>({2us, 20us, 100us, 2 * ack_timeout()}));
  }
  Side SomeSide() { return random_.Chance(0.65) ? Side::kFrom : Side::kTo; }

  template <typename T>
  T& OneOf(std::vector<T>& choices) {
    return choices[random_.Below(choices.size())];
  }

  void AddHost() {
    HostSpec host{.name = {static_cast<char>('a' + scenario_.hosts.size())}};
    if (random_.Chance(0.3)) host.engine.send_window_bytes = random_.Between(1, 12000);
    if (random_.Chance(0.3)) host.engine.sink_budget_bytes = random_.Between(1, 16000);
    if (random_.Chance(0.3)) host.engine.budget_patience = 1us + UpTo(ack_timeout());
    if (random_.Chance(0.05)) host.engine.send_completion_delay = UpTo(50us);
    if (random_.Chance(0.6)) host.tick = UpTo(4us);
    if (random_.Chance(0.4)) host.batch = random_.Between(1, 6);

    tid::Config& tid = host.tid;
    tid.enabled = random_.Chance(0.95);
    tid.page_bytes = page_;
    tid.min_transfer_bytes = page_ * random_.Pick({1, 2, 4});
    tid.segment_pages = random_.Pick({1, 2, 3, 4, 4, 8, 12});
    tid.entry_pages = random_.Pick({1, 2, 16});
    tid.max_write = random_.Between(1, 7);
    tid.max_read = random_.Between(1, 7);
    tid.link_bits_per_second = 4'000'000'000;
    if (scarce_) {
      tid.flows = random_.Pick({1, 1, 2, 32});
      tid.entries = random_.Pick({1, 2, 4, 8, 1024});
      tid.flow_packets = random_.Pick({3, 8, 20, 2047});
    }
    scenario_.hosts.push_back(host);
  }

  void AddLink() {
    net::Link& link = scenario_.links.emplace_back().link;
    link.delay = UpTo(10us);
    link.bits_per_second = random_.Pick({1, 10, 100}) * uint64_t{1'000'000'000};
    if (random_.Chance(0.3)) link.jitter = UpTo(10us);
    if (random_.Chance(0.01)) link.jitter = UpTo(2 * ack_timeout());
    if (random_.Chance(0.04)) link.queue_bytes = random_.Between(2000, 12000);
  }

  uint32_t SomePsn() {
    return random_.Chance(0.5) ? rvt::kMask24 - random_.Below(40) : random_.Below(rvt::kMask24 + 1);
  }

  void ChooseAttributes(PairSpec& pair) {
    pair.name = {'q', static_cast<char>('1' + scenario_.pairs.size())};
    pair.mtu = random_.Pick({256, 256, 256, 256, 512, 1024});
    pair.psn = SomePsn();
    pair.peer_psn = SomePsn();
    pair.timeout = timeout_ + random_.Below(2);
    pair.retry_count = random_.Chance(0.08) ? random_.Below(7) : 7;
    pair.rnr_retry =
        random_.Chance(late_receives_ ? 0.2 : 0.5) ? random_.Below(random_.Pick({2, 7})) : 7;
    pair.min_rnr_timer = rnr_timer_;
    pair.max_rd_atomic = random_.Pick({1, 2, 4, 16, 16});
    pair.cm = pair.type != QpType::kUc && random_.Chance(0.1);
    pair.reject = pair.cm && random_.Chance(0.03);
    ChoosePeerAttributes(pair);
  }

  void ChoosePeerAttributes(PairSpec& pair) {
    const bool differs = !pair.cm && pair.type == QpType::kRc && random_.Chance(0.3);
    const auto maybe = [&](auto& attribute, double chance, uint32_t value) {
      attribute.reset();
      if (differs && random_.Chance(chance)) attribute = value;
    };
    maybe(pair.peer_mtu, 0.03, random_.Pick({256, 512, 1024}));
    maybe(pair.peer_timeout, 0.6, random_.Between(8, 13));
    maybe(pair.peer_retry_count, 0.2, random_.Between(3, 7));
    maybe(pair.peer_rnr_retry, 0.2, random_.Between(3, 7));
    maybe(pair.peer_min_rnr_timer, 0.5, random_.Between(8, 24));
    maybe(pair.peer_max_rd_atomic, 0.6, random_.Pick({1, 3, 16}));
  }

  void AddPair() {
    PairSpec pair;
    if (random_.Chance(0.15)) pair.type = random_.Pick({QpType::kUc, QpType::kUd});
    const size_t hosts = scenario_.hosts.size();
    const size_t from = random_.Chance(0.6) ? 0 : random_.Below(hosts);
    const size_t distance = random_.Chance(0.05) ? 0 : random_.Between(1, hosts - 1);
    pair.from = scenario_.hosts[from].name;
    pair.to = scenario_.hosts[(from + distance) % hosts].name;
    if (random_.Chance(0.2)) pair.send_queue = random_.Between(1, 6);
    pair.srq = random_.Chance(0.2);
    ChooseAttributes(pair);
    scenario_.pairs.push_back(pair);
  }

  // XRC can do whatever RC does with an SRQ, but for the CM's handshake.
  void ChangeToXrc() {
    const auto fits = [](const PairSpec& pair) { return pair.type == QpType::kRc && pair.srq; };
    for (const PairSpec& pair : scenario_.pairs) {
      if (fits(pair) && pair.cm) return;
    }
    for (PairSpec& pair : scenario_.pairs) {
      if (fits(pair)) pair.type = QpType::kXrc;
    }
  }

  void AddHeir() {
    PairSpec heir = OneOf(scenario_.pairs);
    heir.reuses = heir.name;
    ChooseAttributes(heir);
    scenario_.pairs.push_back(heir);
  }

  void ChooseOperations() {
    for (const rvt::Operation operation :
         {kSend, kSendWithImmediate, kWrite, kWrite, kWriteWithImmediate, kRead, kRead,
          kCompareSwap, kFetchAdd, kAtomicWrite}) {
      if (random_.Chance(0.5)) operations_.push_back(operation);
    }
    if (favours_tid_ || operations_.empty()) {
      operations_.insert(operations_.end(), 3, random_.Pick({kWrite, kWrite, kRead}));
    }
    uses_windows_ = random_.Chance(0.15);
    fence_chance_ = random_.Pick({0.0, 0.05, 0.4});
  }

  rvt::Operation SomeOperation(QpType type) {
    if (type == QpType::kUd) return random_.Pick({kSend, kSendWithImmediate});
    if (type == QpType::kUc) {
      return random_.Pick({kSend, kSendWithImmediate, kWrite, kWriteWithImmediate});
    }
    return OneOf(operations_);
  }

  uint32_t SomeLength(uint32_t mtu) {
    switch (random_.Below(16)) {
      case 0:
        return 0;
      case 1:
        return random_.Below(20 * mtu);
      case 2:
      case 3:
      case 4: {
        const uint32_t packets = random_.Between(1, 3);
        return packets * mtu + random_.Below(3) - 1;
      }
      default:
        return random_.Below(random_.Pick({64U, mtu, 5 * mtu}));
    }
  }

  // Cuts `length` into SGEs, at multiples of `grain`. Some may be empty.
  std::vector<uint32_t> Ragged(uint32_t length, uint32_t grain) {
    std::vector<uint32_t> sizes;
    while (sizes.size() < 4 && random_.Chance(0.35)) {
      sizes.push_back(random_.Between(0, length / grain) * grain);
      length -= sizes.back();
    }
    if (length > 0) sizes.push_back(length);
    return sizes;
  }

  // All requests aim at the first few pages, so that their order shows in memory.
  void ChooseShape(const PairSpec& pair, WorkSpec& work) {
    if (work.is_atomic()) {
      work.offset = 8 * random_.Below(random_.Pick({2U, page_ / 4}));
    } else if (work.has_remote_address() && random_.Chance(favours_tid_ ? 0.8 : 0.1)) {
      const uint32_t pages = random_.Between(1, random_.Pick({4, 12, 24}));
      work.sizes = Ragged(pages * page_, work.operation == kRead ? page_ : 1);
      work.offset = page_ * random_.Below(3);
    } else {
      const uint32_t length = SomeLength(pair.mtu);
      work.sizes = Ragged(pair.type == QpType::kUd ? std::min(length, pair.mtu) : length, 1);
      work.skew = random_.Below(4096);
      if (work.has_remote_address()) work.offset = random_.Below(2 * page_);
      work.inline_data = !work.fetches() && length <= kMaxInlineBytes && random_.Chance(0.15);
    }
  }

  void ChooseReceive(WorkSpec& work) {
    const uint32_t spare = random_.Chance(0.5) ? random_.Below(300) : 0;
    work.receive_sizes = Ragged(work.length() + spare, 1);
    if (late_receives_ && random_.Chance(0.4)) {
      work.receive_at =
          work.at + UpTo(random_.Pick<Duration>({20us, 4 * rvt::RnrDelayOf(rnr_timer_)}));
    }
  }

  void AddWork() {
    const PairSpec& pair = OneOf(scenario_.pairs);
    // TID RDMA needs a first exchange, and then the time to negotiate.
    const bool negotiating = favours_tid_ && scenario_.work.size() == scenario_.pairs.size();
    if (random_.Chance(negotiating ? 0.8 : 0.15))
      clock_ += SomePause() + (negotiating ? 50us : 0us);
    WorkSpec work{.qp = pair.name, .side = SomeSide(), .at = clock_};
    work.operation = SomeOperation(pair.type);
    work.signaled = random_.Chance(0.7);
    work.fenced = pair.type == QpType::kRc && random_.Chance(fence_chance_);
    work.solicited = work.takes_receive() && random_.Chance(0.3);
    work.mr_per_sge = random_.Chance(0.3);
    ChooseShape(pair, work);
    if (work.takes_receive()) ChooseReceive(work);
    if (uses_windows_ && pair.type == QpType::kRc && work.has_remote_address() &&
        work.length() > 0 && random_.Chance(0.3)) {
      return AddThroughWindow(work);
    }
    scenario_.work.push_back(work);
  }

  // The peer binds a window for `use`, and one of the two may then invalidate it.
  void AddThroughWindow(WorkSpec use) {
    use.window = scenario_.work.size() + 1;
    const WorkSpec by_owner{
        .qp = use.qp, .side = Opposite(use.side), .at = clock_, .window = use.window};
    WorkSpec bind = by_owner;
    bind.operation = kBindWindow;
    bind.offset = use.offset;
    bind.sizes = {static_cast<uint32_t>(use.length() - (use.length() > 1 && random_.Chance(0.01)))};
    bind.window_type = random_.Pick({1, 2, 2});
    scenario_.work.push_back(bind);
    scenario_.work.push_back(use);
    if (bind.window_type == 1 || random_.Chance(0.3)) return;

    WorkSpec invalidation = by_owner;
    if (random_.Chance(0.1)) {
      invalidation.operation = kLocalInvalidate;
      invalidation.at += 4 * SomePause();
    } else {
      invalidation.operation = kSendWithInvalidate;
      invalidation.side = use.side;
      invalidation.sizes = {SomeLength(256)};
    }
    invalidation.fenced = random_.Chance(0.9);
    scenario_.work.push_back(invalidation);
    if (random_.Chance(0.02)) scenario_.work.push_back(use);
  }

  void AddDefect() {
    using enum Defect;
    WorkSpec& work = OneOf(scenario_.work);
    const WorkSpec before = work;
    if (work.operation == kSend && work.length() > 0 && random_.Chance(0.7)) {
      work.receive_sizes = {static_cast<uint32_t>(random_.Below(work.length()))};
    } else if (work.is_atomic() && random_.Chance(0.4)) {
      work.defect = kMisaligned;
    } else {
      work.defect =
          random_.Pick({kBadLkey, kBadRkey, kPastEnd, kWrappingAddress, kWrappingAddress});
    }
    if (FindFlaw(scenario_)) work = before;
  }

  void AddUpset() {
    using enum Upset;
    AddEvent(random_.Pick({kError, kReset, kDestroy, kDeregisterTarget, kDeregisterTarget,
                           kDeregisterBuffer, kDeregisterReceive, kReregisterTarget}));
  }

  void AddQueueEvents() {
    using enum Upset;
    for (int i = random_.Between(1, 6); i > 0; --i) {
      AddEvent(random_.Pick({kArmCq, kArmCqSolicited, kResizeCq, kArmSrq}));
    }
  }

  // Soon after some request, so that it often finds work in flight.
  void AddEvent(Upset action) {
    const WorkSpec& work = OneOf(scenario_.work);
    scenario_.events.push_back({.qp = work.qp,
                                .side = random_.Pick({Side::kFrom, Side::kTo}),
                                .at = work.at + SomePause(),
                                .action = action,
                                .duration = action == Upset::kPause ? SomePause() : 0ns});
    if (action == Upset::kArmSrq) scenario_.events.back().limit = random_.Between(1, 12);
    if (FindFlaw(scenario_)) scenario_.events.pop_back();
  }

  void AddFaults() {
    net::FaultPlan& faults = scenario_.faults;
    for (double* chance :
         {&faults.loss, &faults.duplicate, &faults.reorder, &faults.corrupt, &faults.stale}) {
      const bool present = random_.Chance(chance == &faults.loss ? 0.75 : 0.4);
      if (present) *chance = random_.Pick({0.01, 0.03, 0.06, 0.12});
    }
    if (random_.Chance(0.2)) {
      faults.burst = random_.Pick({0.005, 0.02});
      faults.burst_packets = random_.Between(2, 8);
    }
    if (random_.Chance(0.15)) faults.stale = 0.5;
    faults.stale_delay = random_.Pick<Duration>({10us, 50us, 500us, 3 * ack_timeout()});
    faults.heal = rvt::Time(clock_ + UpTo(40 * ack_timeout()));
  }

  // One that never heals, while other packets get through. Work may then fail, but it must end.
  void AddLastingFault() {
    if (random_.Chance(0.25)) {
      scenario_.links.back().link.mtu = random_.Between(100, 700);
      return;
    }
    net::Rule rule{.kind = static_cast<rvt::PacketKind>(random_.Below(rvt::kPacketKinds)),
                   .last = net::Rule::kEndless};
    rule.first = random_.Pick({1, 1, 2, 10});
    rule.final_only = random_.Chance(0.2);
    if (random_.Chance(0.3)) rule.host = OneOf(scenario_.hosts).name;
    scenario_.faults.rules.push_back(rule);
  }

  void AddPartition() {
    const PairSpec& pair = OneOf(scenario_.pairs);
    const Side side = SomeSide();
    const Duration start = OneOf(scenario_.work).at;
    scenario_.partitions.push_back(
        {.between = {pair.host(side), pair.host(Opposite(side)), random_.Chance(0.5)},
         .at = start + SomePause(),
         .duration = 1us + UpTo(random_.Pick({1, 4, 4, 16}) * ack_timeout())});
  }

  // Mostly a flap that retries can outlast.
  void AddOutage() {
    net::Failure& failure = scenario_.faults.failures.emplace_back();
    const PairSpec& pair = OneOf(scenario_.pairs);
    const Side side = SomeSide();
    if (random_.Chance(0.8)) failure.host = pair.host(side);
    if (!failure.host.empty() && pair.from != pair.to && random_.Chance(0.3)) {
      failure.kind = net::Failure::Kind::kPartition;
      failure.other_host = pair.host(Opposite(side));
      failure.one_way = random_.Chance(0.5);
    }
    if (random_.Chance(0.6)) {
      net::Rule& packet = failure.after.emplace();
      packet.first = packet.last = random_.Between(1, random_.Pick({10, 100}));
    } else {
      failure.at = OneOf(scenario_.work).at;
      failure.at += SomePause();
    }
    if (random_.Chance(0.95))
      failure.duration = 1us + UpTo(random_.Pick({1, 3, 8}) * ack_timeout());
  }

  void AddFailedCompletion() {
    using enum rvt::WcStatus;
    const uint64_t victim = random_.Between(1, scenario_.work.size());
    scenario_.faults.failures.push_back(
        {.kind = net::Failure::Kind::kFailCompletion,
         .first = victim,
         .last = victim,
         .status = random_.Pick({kRemoteAccess, kRetryExceeded, kLocalProtection, kGeneral})});
  }

  net::Random random_;
  Scenario scenario_;
  uint32_t page_;
  uint8_t timeout_;
  uint8_t rnr_timer_;
  bool favours_tid_;
  bool scarce_;
  bool late_receives_;
  bool uses_windows_ = false;

  double fence_chance_ = 0;
  std::vector<rvt::Operation> operations_;
  Duration clock_{0};
};

}  // namespace

Scenario RandomScenario(uint64_t seed) { return Generator(seed).Generate(); }

}  // namespace softrvt::sim
