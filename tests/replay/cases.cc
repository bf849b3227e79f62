// Small jobs that use no RDMA, each of which leans on one thing that --virtual controls.
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>
#include <x86intrin.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <mutex>
#include <random>
#include <source_location>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

void Require(bool ok, std::source_location where = std::source_location::current()) {
  if (ok) return;
  std::fprintf(stderr, "failed at line %u, errno %d\n", where.line(), errno);
  _exit(1);
}

// Whether `work` takes that long, give or take what calls and the seed's stalls add.
bool Takes(Clock::duration length, const std::function<void()>& work) {
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::abs(Clock::now() - start - length) < 5ms;
}

pid_t Fork(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) work(), std::exit(0);
  return child;
}

int StatusOf(pid_t child) {
  int status = -1;
  Require(waitpid(child, &status, 0) == child);
  return status;
}

template <typename T>
T& Shared() {
  return *new (mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
      T{};
}

std::atomic<int> handled;
void Handle(int signal, int flags = 0) {
  struct sigaction action = {};
  action.sa_handler = [](int) { ++handled; };
  action.sa_flags = flags;
  Require(sigaction(signal, &action, nullptr) == 0);
}

void Clocks() {
  const uint64_t cycles = __rdtsc();
  const time_t wall = time(nullptr);
  Require(Takes(1h, [] { std::this_thread::sleep_for(1h); }));
  Require(time(nullptr) - wall == 3600 && (__rdtsc() - cycles) / 1'000'000'000 == 3600);
  Require(Takes(1h, [] { std::this_thread::sleep_until(std::chrono::system_clock::now() + 1h); }));
  Require(Takes(1min, [] { poll(nullptr, 0, 60'000); }));
  timeval minute = {60};
  Require(Takes(1min, [&] { select(0, nullptr, nullptr, nullptr, &minute); }) &&
          minute.tv_sec == 0);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  Require(Takes(1h, [&] { std::condition_variable().wait_for(lock, 1h); }));
  for (const Clock::time_point end = Clock::now() + 10s; Clock::now() < end;) {
  }
  std::printf("%ld %llu %ld\n", time(nullptr), __rdtsc(), clock());
}

void Timers() {
  Handle(SIGALRM);
  alarm(30);
  Require(Takes(30s, [] { Require(sleep(100) > 68); }) && handled == 1);
  const itimerval each_second = {{1}, {1}}, off = {};
  setitimer(ITIMER_REAL, &each_second, nullptr);
  Require(Takes(3s, [] { pause(), pause(), pause(); }));
  setitimer(ITIMER_REAL, &off, nullptr);

  const int timer = timerfd_create(CLOCK_MONOTONIC, 0), set = epoll_create1(0);
  const itimerspec each_minute = {{60}, {60}};
  epoll_event event = {.events = EPOLLIN};
  Require(epoll_ctl(set, EPOLL_CTL_ADD, timer, &event) == 0);
  Require(timerfd_settime(timer, 0, &each_minute, nullptr) == 0);
  Require(Takes(1min, [&] { epoll_wait(set, &event, 1, -1); }));
  std::this_thread::sleep_for(150s);
  uint64_t expirations = 0;
  Require(read(timer, &expirations, sizeof expirations) == 8 && expirations == 3);
  close(timer);

  static sem_t rung;
  sem_init(&rung, 0, 0);
  sigevent notice = {.sigev_notify = SIGEV_THREAD};
  notice.sigev_notify_function = [](sigval) { sem_post(&rung); };
  timer_t posix;
  Require(timer_create(CLOCK_REALTIME, &notice, &posix) == 0);
  Require(timer_settime(posix, 0, &each_minute, nullptr) == 0);
  Require(Takes(1min, [] { sem_wait(&rung); }));
}

// As glibc does from 2.41 on, where Linux is 6.11 or later.
long GetRandomFromVdso(uint64_t& value) {
  using Call = long (*)(void*, size_t, unsigned, void*, size_t);
  void* const vdso = dlopen("linux-vdso.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const auto call = reinterpret_cast<Call>(vdso ? dlsym(vdso, "__vdso_getrandom") : nullptr);
  char state[144] = {};
  return call ? call(&value, 8, 0, state, sizeof state) : getrandom(&value, 8, 0);
}

void Randomness() {
  uint64_t called = 0, read_in = 0, from_vdso = 0;
  Require(getrandom(&called, 8, 0) == 8 && read(open("/dev/urandom", O_RDONLY), &read_in, 8) == 8);
  Require(GetRandomFromVdso(from_vdso) == 8);
  std::printf("%lx\n%lx\n%lx\n%x\n%x\n%lx\n%ld\n", called, read_in, from_vdso,
              std::random_device()(), arc4random(),
              *reinterpret_cast<uint64_t*>(getauxval(AT_RANDOM)), time(nullptr));
}

void Interleaving() {
  std::mutex mutex;
  std::string order;
  const auto add = [&](char letter) {
    for (int i = 0; i < 200; ++i) {
      const std::lock_guard lock(mutex);
      order += letter;
    }
  };
  std::thread a(add, 'a'), b(add, 'b');
  add('c'), a.join(), b.join();
  std::puts(order.c_str());
}

void Signals() {
  int ends[2];
  Require(pipe(ends) == 0);
  char byte = 0;
  const pid_t parent = getpid();
  const pid_t child = Fork([&] {
    for (int i = 0; i < 2; ++i) sleep(1), kill(parent, SIGUSR1);
    sleep(1), Require(write(ends[1], "x", 1) == 1);
    sleep(1), kill(parent, SIGUSR1);
    pause();
  });
  Handle(SIGUSR1);
  Require(read(ends[0], &byte, 1) == -1 && errno == EINTR);
  Handle(SIGUSR1, SA_RESTART);
  Require(read(ends[0], &byte, 1) == 1 && handled == 2);
  sigset_t all, none, after;
  sigfillset(&all), sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  Require(sigsuspend(&none) == -1 && handled == 3);
  sigprocmask(SIG_SETMASK, &none, &after);
  Require(sigismember(&after, SIGUSR1) && sigismember(&after, SIGSYS));
  kill(child, SIGKILL);
  Require(WTERMSIG(StatusOf(child)) == SIGKILL);
  Require(WTERMSIG(StatusOf(Fork([] { *static_cast<volatile int*>(MAP_FAILED) = 0; }))) == SIGSEGV);

  auto& laps = Shared<std::atomic<int>>();
  const pid_t counter = Fork([&] {
    for (; laps < 10; ++laps) sleep(1);
  });
  usleep(2'500'000), kill(counter, SIGSTOP), sleep(100);
  Require(laps == 2);
  kill(counter, SIGCONT);
  Require(StatusOf(counter) == 0);
}

void Stops() {
  Handle(SIGCHLD, SA_RESTART);
  const pid_t child = Fork([] {
    raise(SIGSTOP);
    while (true) pause();
  });
  int status = 0;
  Require(waitpid(child, &status, WUNTRACED) == child && handled == 1);
  Require(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
  Require(waitpid(-1, &status, WUNTRACED | WCONTINUED | WNOHANG) == 0);
  kill(child, SIGCONT);
  Require(waitpid(-1, &status, WUNTRACED | WNOHANG) == 0);
  Require(waitpid(0, &status, WCONTINUED) == child && WIFCONTINUED(status));
  sleep(1), sleep(1);
  Require(handled == 2);

  Handle(SIGCHLD, SA_RESTART | SA_NOCLDSTOP);
  kill(child, SIGSTOP);
  for (const int keep : {WNOWAIT, 0}) {
    siginfo_t news = {};
    Require(waitid(P_PID, child, &news, WSTOPPED | keep) == 0 && news.si_pid == child);
    Require(news.si_code == CLD_STOPPED && news.si_status == SIGSTOP && handled == 2);
  }
  kill(child, SIGKILL);
  Require(waitpid(child, &status, WUNTRACED | WCONTINUED) == child && WIFSIGNALED(status));
}

void Processes() {
  pid_t child = 0;
  const char* const line[] = {"sh", "-c", "sleep 3600; exit 3", nullptr};
  const char* const bare[] = {"PATH=/usr/bin:/bin", nullptr};
  const auto spawn = [&](const char* name) {
    return posix_spawnp(&child, name, nullptr, nullptr, const_cast<char**>(line),
                        const_cast<char**>(bare));
  };
  Require(spawn("no-such-program") == ENOENT && spawn("sh") == 0);
  Require(Takes(1h, [&] { Require(WEXITSTATUS(StatusOf(child)) == 3); }));

  sem_t& semaphore = Shared<sem_t>();
  sem_init(&semaphore, 1, 0);
  child = Fork([&] {
    Require(flock(open("lock", O_CREAT | O_RDWR, 0600), LOCK_EX) == 0);
    sleep(60), sem_post(&semaphore), sleep(60);
  });
  Require(Takes(1min, [&] { sem_wait(&semaphore); }));
  Require(Takes(1min, [] { flock(open("lock", O_RDWR), LOCK_EX); }) && StatusOf(child) == 0);

  pthread_t thread;
  void* result = nullptr;
  pthread_create(&thread, nullptr, [](void*) -> void* { return pause(), nullptr; }, nullptr);
  sleep(1), pthread_cancel(thread), pthread_join(thread, &result);
  Require(result == PTHREAD_CANCELED);
  std::thread([] { sleep(1), std::puts("the last thread"); }).detach();
  pthread_exit(nullptr);
}

// What each read returns shows when the kernel moved the bytes.
void Streams() {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  Require(bind(listener, name, size) == 0 && listen(listener, 1) == 0);
  getsockname(listener, name, &size);
  std::vector<char> bytes(8 << 20);
  const pid_t child = Fork([&] {
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    Require(connect(fd, name, size) == 0);
    for (int round = 0; round < 20; ++round) {
      for (int i = 0; i < 50; ++i) Require(write(fd, "x", 1) == 1);
      Require(read(fd, bytes.data(), 1) == 1);
    }
    Require(write(fd, bytes.data(), bytes.size()) == std::ssize(bytes));
  });
  const int fd = accept(listener, name, &size);
  for (int round = 0; round < 20; ++round) {
    Require(recv(fd, bytes.data(), 50, MSG_WAITALL) == 50 && write(fd, "y", 1) == 1);
  }
  size_t total = 0;
  for (ssize_t count; (count = read(fd, bytes.data(), 100'000)) > 0; total += count) {
    std::printf("%zd ", count);
  }
  Require(total == bytes.size() && StatusOf(child) == 0);
  std::printf("\nport %d at %ld\n", address.sin_port, Clock::now().time_since_epoch().count());
}

// mpirun gives each rank a pseudo-terminal, and watches them with epoll.
void Terminal() {
  const int master = posix_openpt(O_RDWR | O_NOCTTY);
  Require(master >= 0 && unlockpt(master) == 0);
  const int terminal = open(ptsname(master), O_RDWR | O_NOCTTY);
  const int epoll = epoll_create1(0);
  epoll_event event = {.events = EPOLLIN};
  Require(epoll_ctl(epoll, EPOLL_CTL_ADD, master, &event) == 0);
  for (int round = 0; round < 2000; ++round) {
    char byte = 'x';
    Require(write(terminal, &byte, 1) == 1);
    Require(epoll_wait(epoll, &event, 1, 0) == 1);
    Require(read(master, &byte, 1) == 1);
  }
}

void Spin() {
  auto& turn = Shared<std::atomic<int>>();
  pthread_spinlock_t& lock = const_cast<pthread_spinlock_t&>(Shared<int>());
  pthread_spin_init(&lock, PTHREAD_PROCESS_SHARED);
  const auto play = [&](int first) {
    for (int mine = first; mine < 20; mine += 2) {
      while (turn != mine) _mm_pause();
      pthread_spin_lock(&lock);
      ++turn;
      usleep(1000);
      pthread_spin_unlock(&lock);
    }
  };
  const pid_t child = Fork([&] { play(1); });
  play(0);
  Require(StatusOf(child) == 0);
  std::printf("%ld\n", Clock::now().time_since_epoch().count());
}

void PollUnderLock() {
  std::mutex mutex;
  bool done = false;
  const std::jthread setter([&] {
    sleep(60);
    const std::lock_guard lock(mutex);
    done = true;
  });
  for (bool seen = false; !seen;) {
    const std::lock_guard lock(mutex);
    seen = done;
  }
}

// The race lies between an unlock and the next instruction.
void StaleAfterUnlock() {
  std::mutex mutex;
  std::atomic<int> value = 0;
  const auto add = [&] {
    for (int i = 0; i < 20; ++i) {
      mutex.lock();
      const int seen = value;
      mutex.unlock();
      value = seen + 1;
    }
  };
  std::thread other(add);
  add(), other.join();
  Require(value == 40);
}

void CountingSpin() {
  std::atomic<bool> done = false;
  const std::jthread setter([&] { sleep(1), done = true; });
  for (volatile uint64_t laps = 0; !done;) laps = laps + 1;
}

void Deadlock() {
  std::mutex one, other;
  const auto take = [](std::mutex* first, std::mutex* second) {
    const std::lock_guard outer(*first);
    sleep(1);
    const std::lock_guard inner(*second);
  };
  std::printf("unflushed");
  const std::jthread thread(take, &one, &other);
  take(&other, &one);
}

void Ring() {
  io_uring_params parameters = {};
  for (int i = 0; i < 2; ++i) Require(syscall(SYS_io_uring_setup, 1, &parameters) == -1);
}

void Leak() {
  std::thread([] { std::printf("%p\n", std::malloc(10)); }).join();
  std::thread(pause).detach();
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> cases = {{"clocks", Clocks},
                                                   {"counting-spin", CountingSpin},
                                                   {"deadlock", Deadlock},
                                                   {"interleaving", Interleaving},
                                                   {"io-uring", Ring},
                                                   {"leak", Leak},
                                                   {"processes", Processes},
                                                   {"randomness", Randomness},
                                                   {"signals", Signals},
                                                   {"spin", Spin},
                                                   {"stops", Stops},
                                                   {"streams", Streams},
                                                   {"terminal", Terminal},
                                                   {"timers", Timers},
                                                   {"poll-under-lock", PollUnderLock},
                                                   {"stale-after-unlock", StaleAfterUnlock}};
  Require(argc == 2 && cases.contains(argv[1]));
  cases.at(argv[1])();
}
