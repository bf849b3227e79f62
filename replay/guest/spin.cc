// A thread that spins on memory makes no call, and would keep the token for ever. The supervisor
// pokes a holder that has gone quiet, and the thread then single-steps itself.
//
// If a lap of its loop leaves the registers and all the memory that it touches as they were, the
// loop is at a fixed point, and it makes no difference how many laps it ran before the poke. The
// thread steps on to one agreed instruction of the lap, and waits there until that memory changes.
// A probe that finds anything else leaves no mark on the run.
#include <asm/prctl.h>

#include <algorithm>
#include <utility>

#include "replay/guest/call.h"
#include "replay/guest/operand.h"
#include "replay/guest/text.h"
#include "replay/guest/tricks.h"

// For replay.gdb, which turns the trap of each step into a fault.
extern "C" {
[[gnu::visibility("default")]] greg_t softrvt_stepped_to;
extern const char softrvt_step_detour[];
}
asm(R"(
  .pushsection .text
  .globl softrvt_step_detour
  .type softrvt_step_detour, @function
softrvt_step_detour:
  hlt
  .popsection
)");

namespace softrvt::replay {
namespace {

constexpr greg_t kTrapFlag = 0x100;
constexpr greg_t kArithmeticFlags = 0xcd5;
constexpr size_t kLongestLap = 400;  // instructions
constexpr size_t kMostPlaces = 96;

// A loop that also counts never reaches a fixed point. It may be bounded, or a computation, so it
// gets this much processor time before it is taken for a spin.
constexpr Nanos kPatienceWithCounting = 2 * kSecond;

uint64_t Mix(uint64_t hash, uint64_t word) { return net::Random(hash ^ word).Next(); }

uint64_t HashOfRegisters(const ucontext_t& context) {
  const greg_t* const registers = context.uc_mcontext.gregs;
  uint64_t hash = registers[REG_EFL] & kArithmeticFlags;
  for (int i = 0; i <= REG_RIP; ++i) hash = Mix(hash, registers[i]);
  for (const auto& vector : context.uc_mcontext.fpregs->_xmm) {
    for (const uint32_t element : vector.element) hash = Mix(hash, element);
  }
  for (const auto& real : context.uc_mcontext.fpregs->_st) {
    for (const uint16_t part : real.significand) hash = Mix(hash, part);
  }
  return hash;
}

// The memory that a lap touches.
struct Places {
  bool Add(uintptr_t address) {
    if (std::ranges::count(std::span(addresses.data(), count), address) != 0) return true;
    if (count == addresses.size()) return false;
    addresses[count++] = address;
    return true;
  }

  uint64_t HashOfContents() const {
    constexpr uintptr_t kWidestOperand = 32, kPage = 4096;
    uint64_t hash = 0;
    for (const uintptr_t address : std::span(addresses.data(), count)) {
      const uintptr_t end = std::min(address + kWidestOperand, (address | (kPage - 1)) + 1);
      for (uintptr_t at = address; at < end; ++at) {
        hash = Mix(hash, *reinterpret_cast<const volatile uint8_t*>(at));
      }
    }
    return hash;
  }

  std::array<uintptr_t, kMostPlaces> addresses;
  size_t count = 0;
};

Nanos ProcessorTime() {
  timespec time = {};
  Kernel(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &time);
  return ToNanos(time);
}

void WaitForChange(Places places, ucontext_t& context) {
  const uint64_t contents = places.HashOfContents();
  const Call call = {.context = &context, .name = "a spin on memory"};
  ++job->spins_found;
  Await(call, {.events = kMemory},
        [&] { return places.HashOfContents() == contents ? kNotYet : 0; });
  NoteUsefulCall();
  job->now += 100;
}

class Probe {
 public:
  void Begin(ucontext_t& context) {
    if (activity_ != job->activity) quiet_since_ = ProcessorTime();
    activity_ = job->activity;
    Kernel(SYS_arch_prctl, ARCH_GET_FS, &thread_pointer_);
    stage_ = Stage::kFindLap;
    steps_ = returns_ = places_.count = 0;
    registers_ = HashOfRegisters(context);
    active_ = true;
    Step(context);
  }

  void OnStep(ucontext_t& context) {
    const uintptr_t here = context.uc_mcontext.gregs[REG_RIP];
    if (!active_ || activity_ != job->activity) return End(context);
    if (stage_ == Stage::kFindLap) return FindLap(context, here);
    if (++steps_ > 2 * lap_length_) return End(context);
    if (stage_ == Stage::kGoToAnchor && here == anchor_) {
      stage_ = Stage::kConfirm;
      steps_ = 0;
      registers_ = HashOfRegisters(context);
      contents_ = places_.HashOfContents();
    } else if (stage_ == Stage::kConfirm && steps_ == lap_length_) {
      End(context);
      if (registers_ != HashOfRegisters(context)) return;
      return contents_ == places_.HashOfContents() ? WaitForChange(places_, context) : OnCounting();
    }
    Step(context);
  }

 private:
  enum class Stage : uint8_t { kFindLap, kGoToAnchor, kConfirm };

  void End(ucontext_t& context) {
    active_ = false;
    context.uc_mcontext.gregs[REG_EFL] &= ~kTrapFlag;
  }

  void Step(ucontext_t& context) {
    operand_ = DecodeOperand(context.uc_mcontext.gregs, thread_pointer_);
    if (operand_.kind == Operand::Kind::kUnknown) return End(context);
    if (stage_ == Stage::kFindLap) lap_[steps_++] = context.uc_mcontext.gregs[REG_RIP];
    context.uc_mcontext.gregs[REG_EFL] |= kTrapFlag;
  }

  void FindLap(ucontext_t& context, uintptr_t here) {
    constexpr size_t kMostReturns = 8;
    const uintptr_t base = operand_.kind == Operand::Kind::kRelative ? here : 0;
    if (operand_.kind != Operand::Kind::kNone && !places_.Add(base + operand_.address)) {
      return End(context);
    }
    if (here == lap_[0] && registers_ == HashOfRegisters(context)) {
      lap_length_ = std::exchange(steps_, 0);
      anchor_ = ChooseAnchor();
      stage_ = Stage::kGoToAnchor;
      return Step(context);
    }
    if (here == lap_[0] && ++returns_ == kMostReturns / 2) places_halfway_ = places_.count;
    if (returns_ < kMostReturns && steps_ < kLongestLap) return Step(context);
    End(context);
    if (returns_ == kMostReturns && places_.count != 0 && places_.count == places_halfway_) {
      OnCounting();
    }
  }

  // The lowest instruction among those that the lap runs least often.
  uintptr_t ChooseAnchor() const {
    const std::span lap(lap_.data(), lap_length_);
    return std::ranges::min(lap, {}, [&](uintptr_t address) {
      return std::pair(std::ranges::count(lap, address), address);
    });
  }

  // The loop looks at the same memory in each lap, and changes something. There is no repeatable
  // moment at which to leave it, but staying may hang the job.
  void OnCounting() {
    const bool alone = job->next_timer == kNever &&
                       std::ranges::none_of(job->threads.all(), [](const Thread& other) {
                         return other.used && &other != &Self() && other.due != kNever;
                       });
    const bool known = job->notices[Notice::kCountingSpin].raised;
    if (alone || (!known && ProcessorTime() - quiet_since_ < kPatienceWithCounting)) return;
    std::array<char, 24> address;
    (Text(address) << "0x").Number(lap_[0], 16);
    Raise(Notice::kCountingSpin, address.data());
    ++job->spins_found;
    Idle("a spin on memory");
  }

  bool active_ = false;
  Stage stage_ = Stage::kFindLap;
  uint64_t activity_ = 0;
  Nanos quiet_since_ = 0;
  uintptr_t thread_pointer_ = 0;
  Operand operand_;  // of the instruction being stepped
  size_t steps_ = 0;
  size_t returns_ = 0;  // to the first instruction
  std::array<uintptr_t, kLongestLap> lap_ = {};
  size_t lap_length_ = 0;
  uintptr_t anchor_ = 0;
  Places places_ = {};
  size_t places_halfway_ = 0;
  uint64_t registers_ = 0;
  uint64_t contents_ = 0;
};

constinit Probe probe;

void OnPoke(int signal, siginfo_t* info, void* raw_context) {
  auto& context = *static_cast<ucontext_t*>(raw_context);
  if (info->si_pid != job->supervisor) return PassToProgram(signal, info, context);
  Self().poked = false;
  if (!(context.uc_mcontext.gregs[REG_EFL] & kTrapFlag)) probe.Begin(context);
}

void OnTrap(int signal, siginfo_t* info, void* raw_context) {
  auto& context = *static_cast<ucontext_t*>(raw_context);
  if (info->si_code != TRAP_TRACE) return PassToProgram(signal, info, context);
  probe.OnStep(context);
}

}  // namespace

bool TakeStepFromDebugger(ucontext_t& context) {
  greg_t& here = context.uc_mcontext.gregs[REG_RIP];
  if (here != AsRegister(+softrvt_step_detour)) return false;
  here = softrvt_stepped_to;
  probe.OnStep(context);
  return true;
}

void InstallSpinProbe() {
  TakeSignal(kPokeSignal, OnPoke);
  TakeSignal(SIGTRAP, OnTrap);
}

}  // namespace softrvt::replay
