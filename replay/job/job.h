// The state of one job in virtual time. Its supervisor and all its processes map the same copy.
//
// Exactly one of them holds the token, and only the holder reads or writes what is not atomic here.
// So nothing has a lock, and what happens next is a function of this state alone.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <new>
#include <span>

#include "net/fault/random.h"

namespace softrvt::replay {

using Nanos = int64_t;  // a length of virtual time, or the time since the job began
inline constexpr Nanos kMicrosecond = 1000, kMillisecond = 1'000'000, kSecond = 1'000'000'000;
inline constexpr Nanos kNever = INT64_MAX;
// No later deadline ever comes, so that sums of times cannot overflow.
inline constexpr Nanos kEndOfTime = kSecond * 3600 * 24 * 365 * 200;
// What CLOCK_MONOTONIC shows when the job begins. Programs take 0 for "not set".
inline constexpr Nanos kUptimeAtStart = 1000 * kSecond;

inline constexpr char kJobVariable[] = "SOFTRVT_VIRTUAL_JOB";  // the path of the shared memory
inline constexpr char kLauncherVariable[] = "SOFTRVT_VIRTUAL_LAUNCHER";  // set by `softrvt env`
inline constexpr int kMaxThreads = 4096, kMaxProcesses = 1024, kMaxTimers = 1024;
inline constexpr int kNobody = -1;

// Tells the supervisor that it has the token, and asks a thread whether it is spinning.
inline constexpr int kPokeSignal = 64;

// What may end a wait before its deadline. A thread that is stirred looks for itself.
enum Event : uint8_t {
  kDescriptors = 1,  // a pipe, socket or lock may have changed
  kSignals = 2,      // a signal was sent, or a thread or process has ended
  kMemory = 4,       // another thread has run
  kDelivery = 8,     // the device of the thread's own process has done something
};

using Name = std::array<char, 24>;

struct Thread {
  std::atomic<uint32_t> turn = 0;   // the futex on which it waits for the token
  std::atomic<bool> poked = false;  // a kPokeSignal is on its way to it
  bool used = false;
  bool device = false;   // a progress thread, which stands for hardware and is never kept waiting
  bool exiting = false;  // it has asked the kernel to end it
  bool execing = false;
  bool tracer = false;   // it has stopped others with ptrace, and must keep the token
  bool unseen = false;   // see Api::SetUnseen
  bool outside = false;  // input from outside the job may end its wait
  pid_t tid = 0;
  int process = kNobody;

  Nanos due = 0;      // from when it can run
  uint64_t rank = 0;  // of those that can, the lowest does
  uint8_t events = 0;
  uint64_t futility_at_wait = 0;
  Name call = {};       // what it waits in, for reports
  int descriptor = -1;  // and on what

  uintptr_t futex = 0;  // 0 once it has been woken
  uint32_t futex_bits = 0;
  bool futex_shared = false;
  uint64_t futex_ticket = 0;
  int vfork_child = kNobody;

  // One stream each, so that what a thread draws does not depend on what others have drawn.
  net::Random choices{0};
  net::Random entropy{0};
  uint32_t empty_polls = 0;  // these four count calls in a row with nothing to show for them
  uint32_t clock_reads = 0;
  uint32_t lock_calls = 0;
  uint32_t queries = 0;
  uint8_t hopeful_polls = 0;  // so many more are quick, since its device has done something
  uint64_t blocked_reserved_signals = 0;  // as the program believes
};

// The kernel's struct sigaction.
struct SignalAction {
  uintptr_t handler = 0;
  uint64_t flags = 0;
  uintptr_t restorer = 0;
  uint64_t mask = 0;
};

struct Process {
  bool used = false;
  bool doomed = false;               // it is dying, and nothing may run until it is dead
  bool stopped = false;              // by SIGSTOP
  bool stop_unreported = false;      // wait has yet to say that it has stopped, or continued
  bool ignores_child_stops = false;  // SA_NOCLDSTOP
  bool uncontrolled = false;         // its program cannot load the guest library
  bool dies_with_parent = false;
  bool watches_outside = false;  // it has put a descriptor from outside the job in an epoll set
  pid_t pid = 0;
  int parent = kNobody;
  int device_thread = kNobody;
  uint64_t image = 0;          // unique to this process and the program that it now runs
  uint64_t address_space = 0;  // the image that made it: clone can give a process its parent's
  Nanos start = 0;
  Name name = {};
  std::array<SignalAction, 4> reserved_actions = {};  // the program's, for signals that we take
};

struct Timer {
  enum class Kind : uint8_t { kFree, kInterval, kPosix, kDescriptor };

  Kind kind = Kind::kFree;
  int process = kNobody;
  int id = 0;  // ITIMER_*, a timer_t or a descriptor
  clockid_t clock = 0;
  Nanos due = kNever;
  Nanos period = 0;
  int signal = 0;
  pid_t tid = 0;  // of the thread to signal, or 0 for any
  uint64_t value = 0;
  uint64_t unread = 0;  // expirations that its descriptor does not show yet
};

// Something that the job did and that cannot be controlled. The supervisor says each kind once.
struct Notice {
  enum Kind : uint8_t {
    kStaticProgram,
    kPrivilegedProgram,
    kRefusedCall,
    kUncontrolledCall,
    kOutsideAddress,
    kOutsideInput,
    kOutsidePeer,
    kCountingSpin,
    kRealClock,
    kDebugger,
    kTableFull,
    kKinds
  };

  std::atomic<bool> raised = false;
  Kind kind = kKinds;
  Name program = {};
  std::array<char, 200> subject = {};
};

struct FileId {
  dev_t device = 0;
  ino_t inode = 0;
  friend bool operator==(const FileId&, const FileId&) = default;
};

// A table that lies in shared memory, with the used entries near its start.
template <typename Entry, int kCapacity>
struct Table {
  std::span<Entry> all() { return {entries.data(), static_cast<size_t>(extent)}; }
  Entry& operator[](int index) { return entries[index]; }
  int IndexOf(const Entry& entry) const { return static_cast<int>(&entry - entries.data()); }

  // A fresh entry, or null if there is no room.
  template <typename IsFree>
  Entry* Add(IsFree is_free) {
    int index = 0;
    while (index < extent && !is_free(entries[index])) ++index;
    if (index == kCapacity) return nullptr;
    Entry* entry = new (&entries[index]) Entry;
    if (index == extent) ++extent;
    return entry;
  }

  std::atomic<int> extent = 0;
  union {  // left alone until used, so that it costs no memory
    std::array<Entry, kCapacity> entries;
  };
  Table() {}  // NOLINT(modernize-use-equals-default)
};

struct Job {
  // Fixed before the program starts.
  uint64_t seed = 0;
  pid_t supervisor = 0;
  bool debuggable = false;
  Nanos wall_clock_at_start = 0;
  uint32_t stall_odds = 1;  // a thread is held up at one scheduling point in so many
  std::array<uint64_t, 16> processors = {};   // the affinity mask that the program sees
  std::array<FileId, 64> outside_files = {};  // what leads out of the job; the rest are zero
  std::array<char, 4096> library = {};        // the guest library, for LD_PRELOAD
  std::array<char, 64> path = {};             // the value of kJobVariable
  std::array<char, 64> network_path = {};

  std::atomic<int> holder = kNobody;    // the thread with the token; kNobody for the supervisor
  std::atomic<bool> attention = false;  // the supervisor wants the token
  std::atomic<pid_t> newcomer = 0;      // a child of an uncontrolled program, asking to join
  std::atomic<uint64_t> activity = 0;   // rises with each call, and stands still in a spin
  std::atomic<uint64_t> spins_found = 0;
  std::atomic<long> kernel_call = -1;  // the call that the holder has passed to the kernel

  Nanos now = 0;
  Nanos limit = kNever;       // the supervisor gets the token then
  Nanos next_timer = kNever;  // and then
  Nanos urgent = 0;           // no later than those two, and than any device's `due`
  bool memory_changed = false;
  int program_threads = 0;
  uint64_t serial = 0;
  uint64_t devices_gone = 0;
  uint16_t ports_picked = 0;

  // A job that only polls and times out is as stuck as one that sleeps.
  uint64_t futility = 0;  // roughly, the work spent on those
  uint64_t futility_at_progress = 0;
  Nanos last_progress = 0;

  bool ending = false;  // a thread that gets the token is only to fill in `last_words`
  std::array<char, 16384> last_words = {};
  std::array<Notice, Notice::kKinds> notices;

  Table<Process, kMaxProcesses> processes;
  Table<Timer, kMaxTimers> timers;
  Table<Thread, kMaxThreads> threads;
};

}  // namespace softrvt::replay
