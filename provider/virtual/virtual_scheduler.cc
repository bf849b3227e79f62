#include "provider/virtual/virtual_scheduler.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "provider/log.h"
#include "provider/shim/hooks.h"
#include "provider/virtual/surroundings.h"

namespace softrvt::provider {
namespace {

// An empty poll does not leap to the next event, or a look at one idle CQ would run out the timers
// of a program that is about to serve another. The stride doubles for as long as nothing happens.
constexpr rvt::Duration kFirstStride = std::chrono::microseconds(1);

// A program that polls may have a timeout of its own, so it gets this long in real time.
constexpr auto kPollingPatience = std::chrono::seconds(5);
constexpr uint64_t kFewestHopelessPolls = 1000;

// With rnr_retry 7, a missing receive keeps the clock running for ever.
constexpr uint64_t kEndlessRnrWaits = 10'000;
constexpr rvt::Duration kEndlessRnrTime = std::chrono::seconds(5);

constexpr rvt::Duration kGlance =
    std::chrono::milliseconds(1);  // between looks at other threads' work

// From then on no wait times out, so that a loop of long ones cannot overflow the clock.
constexpr rvt::Time kEndOfTime{std::chrono::years(200)};

std::atomic<VirtualScheduler*> current;
std::atomic<uint64_t> forks;
uint64_t lineage;

// Like poll(), but past the shim.
int ReallyPoll(std::vector<pollfd>& descriptors, rvt::Duration timeout) {
  timespec limit = {.tv_nsec = timeout.count()};
  pthread_testcancel();
  return static_cast<int>(
      syscall(SYS_ppoll, descriptors.data(), descriptors.size(), &limit, nullptr, 0));
}

class Waits final : public shim::Waiter {
  int64_t BeforeWait(const pollfd* descriptors, size_t count, int64_t timeout_ns,
                     const char* call) override {
    VirtualScheduler* scheduler = current;
    if (scheduler == nullptr) return timeout_ns;
    const int program_errno = errno;
    timeout_ns = scheduler->BeforeWait({descriptors, count}, timeout_ns, call);
    errno = program_errno;
    return timeout_ns;
  }
};
constinit Waits waits;

class OutsiderCheck final : public Component {
 public:
  explicit OutsiderCheck(const VirtualLink& link) : link_(link) {}

  bool AcceptsPeer(rvt::Qpn qpn, const rvt::QpAttributes& path) override {
    // Two processes with one seed have the same QPNs, so each would take the other's for its own.
    const bool twin = path.destination_qpn == qpn && HasTcpConnection();
    if (link_.Owns(path.route.destination) && !twin) return true;
    char peer[32];
    std::snprintf(peer, sizeof peer, "the peer QP 0x%06x", Raw(path.destination_qpn));
    WarnOfOutsider(peer);
    return false;
  }

 private:
  const VirtualLink& link_;
};

}  // namespace

void InterceptWaits() {
  shim::Find()->SetWaiter(&waits);
  pthread_atfork([] { ++forks; }, nullptr,
                 [] {
                   current = nullptr;
                   lineage = net::Random::From({lineage, forks}).Next();
                 });
}

uint64_t SeedOfThisProcess(uint64_t seed) { return net::Random::From({seed, lineage}).Next(); }

VirtualScheduler::VirtualScheduler(uint64_t seed) : random_(seed), stride_(kFirstStride) {}

void VirtualScheduler::Drive(Device& device, VirtualLink& link) {
  using enum rvt::Topic;
  device_ = &device;
  link_ = &link;
  device.engine().Subscribe(*this, {kWork, kQps, kRecovery});
  device.Attach(std::make_unique<OutsiderCheck>(link));
  current = this;
}

void VirtualScheduler::NoteProgress() {
  last_progress_ = clock_;
  stride_ = kFirstStride;
  rnr_waits_ = hopeless_polls_ = 0;
}

bool VirtualScheduler::IsStuckOnRnr() const {
  return rnr_waits_ >= kEndlessRnrWaits && clock_ - last_progress_ >= kEndlessRnrTime;
}

rvt::Time VirtualScheduler::NextEvent() const {
  const rvt::Time arrival = link_->NextArrival();
  return IsStuckOnRnr() ? arrival : std::min(arrival, NextDeadline());
}

void VirtualScheduler::OnEmptyPoll(const char* call) {
  const rvt::Time next = NextEvent();
  if (next != rvt::kNever) {
    AdvanceTo(std::min(next, clock_ + stride_));
    stride_ = clock_ < next ? 2 * stride_ : kFirstStride;
    hopeless_polls_ = 0;
  } else {
    OnHopelessPoll(call);
  }
}

void VirtualScheduler::OnHopelessPoll(const char* call) {
  const auto now = std::chrono::steady_clock::now();
  if (hopeless_polls_++ == 0) first_hopeless_poll_ = now;
  if (hopeless_polls_ < kFewestHopelessPolls || now - first_hopeless_poll_ < kPollingPatience)
    return;
  if (!HasOtherThreads()) ReportDeadlock(call);
  hopeless_polls_ = 0;
}

// Runs the next event, unless it comes after `limit`.
bool VirtualScheduler::Step(rvt::Time limit) {
  const Lock lock(*this);
  const rvt::Time next = NextEvent();
  if (next == rvt::kNever || next > limit) return false;
  AdvanceTo(next);
  Tick();
  PumpAll();
  return true;
}

int64_t VirtualScheduler::BeforeWait(std::span<const pollfd> watch, int64_t timeout_ns,
                                     const char* call) {
  const Watched watched = Classify(watch);
  if (!watched.ours) return timeout_ns;
  std::vector<pollfd> descriptors(watch.begin(), watch.end());
  if (ReallyPoll(descriptors, {}) != 0) return timeout_ns;

  rvt::Time end = rvt::kNever;
  {
    const Lock lock(*this);
    if (timeout_ns == 0) {
      if (!PumpAll() && (!watched.foreign || NextEvent() != rvt::kNever)) OnEmptyPoll(call);
      return 0;
    }
    if (timeout_ns > 0 && clock_ < kEndOfTime) end = clock_ + rvt::Duration(timeout_ns);
  }
  for (;;) {
    while (Step(end)) {
      if (ReallyPoll(descriptors, {}) != 0) return timeout_ns;
    }
    // Only another thread or descriptor can end the wait now, and those live in real time.
    const bool alone = !watched.foreign && !HasOtherThreads();
    const int ready = alone ? 0 : ReallyPoll(descriptors, kGlance);
    if (ready != 0) return ready < 0 && errno == EINTR ? shim::Waiter::kInterrupted : timeout_ns;
    const Lock lock(*this);
    if (end == rvt::kNever) {
      if (alone) ReportDeadlock(call);
      continue;
    }
    if (alone && NextEvent() == rvt::kNever) OnHopelessPoll(call);
    AdvanceTo(alone ? end : std::min({end, NextEvent(), clock_ + kGlance}));
    if (clock_ >= end) return 0;
  }
}

void VirtualScheduler::ReportDeadlock(const char* call) const {
  std::fflush(nullptr);  // what the program has printed comes first, and is not lost
  Warn("deadlock after %.6f s of virtual time: the program waits in %s, and %s.",
       std::chrono::duration<double>(clock_.time_since_epoch()).count(), call,
       IsStuckOnRnr() ? "all that happens is RNR retries for a receive that is never posted"
                      : "no packet is in flight and no timer runs");
  const std::string report = device_->engine().DescribeWaits();
  for (std::string_view rest = report; !rest.empty();) {
    const std::string line(rest.substr(0, rest.find('\n')));
    Warn("  %s", line.c_str());
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
  }
  if (report.empty()) Warn("  No QP has unfinished work, and no other process can reach this one.");
  // Past the shim and the exit handlers, which would want the lock.
  syscall(SYS_exit_group, kExitDeadlock);
  __builtin_unreachable();
}

}  // namespace softrvt::provider
