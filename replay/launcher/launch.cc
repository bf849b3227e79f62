#include "replay/launcher/launch.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <vector>

#include "absl/strings/str_format.h"
#include "replay/job/schedule.h"
#include "replay/launcher/isolation.h"
#include "replay/launcher/report.h"
#include "replay/launcher/supervisor.h"

namespace softrvt::replay {
namespace {

[[noreturn]] void Die(const char* what) {
  constexpr int kExitLauncherFailed = 125;
  Say(absl::StrFormat("--virtual cannot %s: %s", what, std::strerror(errno)));
  _exit(kExitLauncherFailed);
}

template <typename T>
T* MapShared(int fd = -1) {
  void* memory = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE,
                      MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
  if (memory == MAP_FAILED) Die("map shared memory");
  return new (memory) T;
}

// Guests open it by path, so that they need keep no descriptor.
int CreateSharedFile(const char* name, std::span<char> path) {
  constexpr int kFirstNumber = 200;  // whatever the launcher has open, the path is the same
  const int first = memfd_create(name, MFD_CLOEXEC);
  const int fd = fcntl(first, F_DUPFD_CLOEXEC, kFirstNumber);
  if (fd < 0) Die("create shared memory");
  close(first);
  absl::SNPrintF(path.data(), path.size(), "/proc/%d/fd/%d", getpid(), fd);
  return fd;
}

std::vector<FileId> InheritedFiles() {
  std::vector<FileId> files;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int fd = std::atoi(entry.path().filename().c_str());
    struct stat status = {};
    // Every eventfd and epoll set has the same inode, and no type.
    if (fcntl(fd, F_GETFD) == 0 && fstat(fd, &status) == 0 &&
        (S_ISCHR(status.st_mode) || S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode))) {
      files.push_back({status.st_dev, status.st_ino});
    }
  }
  return files;
}

// With only one thread running, a second processor would add nothing but the cost of waking it.
void KeepToOneProcessor(Job& job, int slot) {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return;
  static_assert(sizeof set == sizeof job.processors);
  std::memcpy(job.processors.data(), &set, sizeof set);
  std::vector<int> allowed;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &set)) allowed.push_back(processor);
  }
  CPU_ZERO(&set);
  CPU_SET(slot < 0 ? sched_getcpu() : allowed[slot % allowed.size()], &set);
  sched_setaffinity(0, sizeof set, &set);
}

Job& CreateJob(const Options& options) {
  constexpr Nanos kStartOf2025 = 1'735'689'600 * kSecond;
  constexpr uint64_t kSecondsInAYear = uint64_t{365} * 24 * 3600;
  decltype(Job::path) path;
  const int fd = CreateSharedFile("softrvt-job", path);
  if (ftruncate(fd, sizeof(Job)) != 0) Die("size shared memory");
  Job& job = *MapShared<Job>(fd);
  job.path = path;
  CreateSharedFile("softrvt-network", job.network_path);

  net::Random random = net::Random::From({options.seed, 1});
  job.seed = options.seed;
  job.supervisor = getpid();
  job.debuggable = options.pause_at != kNever;
  // Programs seed their generators with the time of day.
  job.wall_clock_at_start =
      kStartOf2025 + kSecond * static_cast<Nanos>(random.Below(kSecondsInAYear));
  // Some races need one thread held up while all others run freely, and some need many switches.
  job.stall_odds = random.Pick({4, 16, 64, 256});
  options.guest_library.copy(job.library.data(), job.library.size() - 1);
  const std::vector<FileId> files = InheritedFiles();
  std::copy_n(files.begin(), std::min(files.size(), job.outside_files.size()),
              job.outside_files.begin());
  KeepToOneProcessor(job, options.slot);
  return job;
}

void AppendToVariable(const char* name, const std::string& value) {
  const char* const old = std::getenv(name);
  setenv(name, (old && *old ? std::string(old) + ":" + value : value).c_str(), 1);
}

// What the launcher's caller had, which the program inherits.
struct SignalState {
  sigset_t mask;
  sighandler_t on_child;
};

pid_t StartProgram(Job& job, const Options& options, const SignalState& signals,
                   const std::function<void()>& execute) {
  Process& process = *AddProcess(job, kNobody);
  Thread& thread = *AddThread(job, 0, net::Random::From({job.seed, 2}).Next());
  thread.execing = true;
  process.uncontrolled = options.program_is_unreachable;
  job.holder = 0;
  const pid_t pid = fork();
  if (pid < 0) Die("start the program");
  // Both do it, since either may run first.
  process.pid = thread.tid = pid != 0 ? pid : getpid();
  if (pid != 0) return pid;

  setenv(kJobVariable, job.path.data(), 1);
  AppendToVariable("LD_PRELOAD", job.library.data());
  AppendToVariable("GLIBC_TUNABLES", "glibc.pthread.rseq=0");  // it would show the real processor
  signal(SIGCHLD, signals.on_child);
  sigprocmask(SIG_SETMASK, &signals.mask, nullptr);
  execute();
  std::abort();
}

[[noreturn]] void EndAs(int wait_status) {
  if (!WIFSIGNALED(wait_status)) _exit(WEXITSTATUS(wait_status));
  prctl(PR_SET_DUMPABLE, 0);  // our core would overwrite the program's
  signal(WTERMSIG(wait_status), SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  raise(WTERMSIG(wait_status));
  _exit(128 + WTERMSIG(wait_status));
}

// Returns the supervisor's wait status.
int RelaySignals(pid_t supervisor, const sigset_t& watched) {
  for (int status = 0;;) {
    siginfo_t info = {};
    const int signal = sigwaitinfo(&watched, &info);
    if (signal > 0 && signal != SIGCHLD && info.si_pid == getppid()) {
      sigqueue(supervisor, signal, {.sival_int = kForTheProgram});
    }
    if (waitpid(supervisor, &status, WNOHANG) == supervisor) return status;
  }
}

}  // namespace

Warnings::Warnings()
    : given_(MapShared<std::atomic<uint64_t>>()),
      output_(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) {}

Warnings::~Warnings() {
  munmap(given_, sizeof *given_);
  close(output_);
}

void Warnings::Give(int topic, const std::string& text) const {
  const uint64_t bit = uint64_t{1} << topic;
  if (!(given_->fetch_or(bit) & bit)) Say(text, output_);
}

void RunJob(const Options& options, const std::function<void()>& execute) {
  sigset_t watched;
  sigfillset(&watched);
  for (const int number : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&watched, number);
  SignalState signals = {.on_child = signal(SIGCHLD, SIG_DFL)};
  sigprocmask(SIG_BLOCK, &watched, &signals.mask);

  Surroundings outside = {.launcher = getppid(),
                          .proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC)};
  const Isolation isolation = Isolate(options.private_network);
  if (const std::string limits = DescribeLimits(isolation); !limits.empty()) {
    options.warnings->Give(kTopicIsolation, limits);
  }
  int lifeline[2];
  if (pipe2(lifeline, O_CLOEXEC) != 0) Die("make a pipe");
  outside.lifeline = lifeline[0];
  int& outcome = *MapShared<int>();  // PID 1 cannot end by a signal of its own
  const pid_t supervisor = fork();
  if (supervisor < 0) Die("start its supervisor");
  if (supervisor == 0) {
    close(lifeline[1]);
    if (!SettleIn(isolation, options.seed)) Die("mount /proc");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    Job& job = CreateJob(options);
    const pid_t program = StartProgram(job, options, signals, execute);
    outcome = Supervise(job, options, outside, program);
    _exit(0);
  }
  const int status = RelaySignals(supervisor, watched);
  EndAs(status != 0 ? status : outcome);
}

}  // namespace softrvt::replay
