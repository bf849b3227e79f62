#include "provider/shim/table.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "provider/shim/memory.h"
#include "provider/shim/signals.h"

namespace softrvt::shim {
namespace {

// A file is known by its inode too, in case the program closes it with a raw system call and its
// number comes round again.
struct Identity {
  dev_t device;
  ino_t inode;
  bool operator==(const Identity&) const = default;
};

struct Entry {
  OpenFile* file;            // for an emulated file
  std::atomic<int>* hidden;  // for a private descriptor: where its owner keeps the number
  Identity identity;
  int references;  // descriptors, and writes in progress
};

constexpr int kMaxDescriptors = 1 << 20;  // Linux's default ceiling; untouched pages cost nothing
std::atomic<Entry*> entries[kMaxDescriptors];
std::atomic<unsigned> end_of_table;
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

std::atomic<DeviceNode*> nodes[2];
std::atomic<Guest*> guest;
pid_t owner;  // a child of vfork shares the table, but not the descriptors

// A signal handler may well call close.
void Lock() {
  DeferSignals();
  pthread_mutex_lock(&mutex);
}
void Unlock() {
  pthread_mutex_unlock(&mutex);
  DeliverSignals();
}
struct Locked {
  Locked() { Lock(); }
  ~Locked() { Unlock(); }
};

// These go straight to the kernel, since libc's names lead back into the shim.
void RawClose(int fd) { syscall(SYS_close, fd); }
int RawFcntl(int fd, int command, int value) {
  return static_cast<int>(syscall(SYS_fcntl, fd, command, value));
}
Identity IdentityOf(int fd) {
  struct stat status = {};
  const int saved_errno = errno;
  syscall(SYS_fstat, fd, &status);
  errno = saved_errno;
  return {status.st_dev, status.st_ino};
}

bool MayBeKnown(int fd) {
  return fd >= 0 && fd < kMaxDescriptors && entries[fd].load(std::memory_order_relaxed) &&
         IsOwner();
}

void Unreference(Entry* entry) {
  if (!entry) return;
  {
    Locked locked;
    if (--entry->references > 0) return;
  }
  const int saved_errno = errno;
  if (entry->file) entry->file->Release();
  free(entry);
  errno = saved_errno;
}

// Needs the lock. Returns what was there.
Entry* Place(int fd, Entry* entry) {
  if (static_cast<unsigned>(fd) >= end_of_table) end_of_table = fd + 1;
  return entries[fd].exchange(entry);
}

// Needs the lock.
Entry* Current(int fd) {
  Entry* entry = entries[fd];
  return entry && entry->identity == IdentityOf(fd) ? entry : nullptr;
}

Entry* ReferenceFile(int fd) {
  if (!MayBeKnown(fd)) return nullptr;
  Locked locked;
  Entry* entry = entries[fd];
  if (!entry || !entry->file || !Current(fd)) return nullptr;
  ++entry->references;
  return entry;
}

bool Insert(int fd, OpenFile* file, std::atomic<int>* hidden) {
  auto* entry = static_cast<Entry*>(fd < kMaxDescriptors ? malloc(sizeof(Entry)) : nullptr);
  if (!entry) return false;
  *entry = {file, hidden, IdentityOf(fd), 1};
  Locked locked;
  // A stale entry is leaked: the caller may hold the very lock that its Release would take.
  Place(fd, entry);
  return true;
}

class Hooks final : public Shim {
 public:
  void SetPageWatcher(PageWatcher* watcher) override { WatchPages(watcher); }
  void SetDescriptorWatcher(DescriptorWatcher* watcher) override { descriptor_watcher = watcher; }
  FreeWatcher*& FreeWatcherOfThread() override { return OwnFreeWatcher(); }
  void SetGuest(Guest* provider) override { guest = provider; }
  void SetNode(Node node, DeviceNode* device) override { nodes[static_cast<int>(node)] = device; }

  OpenFile* FileOf(int fd) override {
    if (!MayBeKnown(fd)) return nullptr;
    Locked locked;
    const Entry* entry = Current(fd);
    return entry ? entry->file : nullptr;
  }
  bool Adopt(int fd, OpenFile* file) override { return Insert(fd, file, nullptr); }
  void Close(int fd) override {
    Forget(fd);
    RawClose(fd);
  }

  const std::atomic<uintptr_t>& FaultSignalChanges() override { return fault_signal_changes; }
  void DeferSignals() override { shim::DeferSignals(); }
  void DeliverSignals() override { shim::DeliverSignals(); }

  void Hide(std::atomic<int>& fd) override { Insert(fd, nullptr, &fd); }
  void CloseHidden(std::atomic<int>& fd) override {
    Locked locked;
    const int number = fd.exchange(-1);
    if (number < 0) return;
    Entry* entry = number < kMaxDescriptors ? entries[number].load() : nullptr;
    if (!entry || (entry->hidden == &fd && Current(number))) RawClose(number);
    if (entry && entry->hidden == &fd) free(Place(number, nullptr));
  }
};
constinit Hooks hooks;

// A child that kept its parent's sockets would hold their ports after the parent had gone.
void CloseHiddenInChild() {
  owner = getpid();
  for (int fd = 0; fd < static_cast<int>(end_of_table); ++fd) {
    Entry* entry = entries[fd];
    if (!entry || !entry->hidden) continue;
    if (Current(fd)) RawClose(fd);
    *entry->hidden = -1;
    free(Place(fd, nullptr));
  }
  ForgetParentsSignals();
  Unlock();
}

void Start() {
  owner = getpid();
  pthread_atfork(Lock, Unlock, CloseHiddenInChild);
  WrapSignalHandlers();
}

}  // namespace

int OpenNode(Node node, int flags) {
  DeviceNode* device = nodes[static_cast<int>(node)];
  OpenFile* file = nullptr;
  const int fd = device ? device->Open(file) : -ENODEV;
  if (fd < 0) {
    errno = -fd;
    return -1;
  }
  if (!hooks.Adopt(fd, file)) {
    RawClose(fd);
    file->Release();
    errno = ENOMEM;
    return -1;
  }
  RawFcntl(fd, F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0);
  RawFcntl(fd, F_SETFL, flags & O_NONBLOCK);
  return fd;
}

bool IsEmulated(int fd) { return hooks.FileOf(fd) != nullptr; }

bool IsHidden(int fd) {
  if (!MayBeKnown(fd)) return false;
  Locked locked;
  const Entry* entry = Current(fd);
  return entry && entry->hidden;
}

bool WriteEmulated(int fd, const void* bytes, size_t count, ssize_t& result) {
  Entry* entry = ReferenceFile(fd);
  if (!entry) return false;
  // A thread that is cancelled in a blocking write must still let go of the file.
  pthread_cleanup_push([](void* held) { Unreference(static_cast<Entry*>(held)); }, entry);
  result = entry->file->Write(fd, bytes, count);
  pthread_cleanup_pop(true);
  if (result < 0) {
    errno = static_cast<int>(-result);
    result = -1;
  }
  return true;
}

// Releasing a file takes a while. Were the descriptor still open, another thread's command would
// go to the socket behind it, and raise SIGPIPE.
int Close(int fd, int (*close)(int)) {
  if (!MayBeKnown(fd)) return close(fd);
  Entry* entry = nullptr;
  {
    Locked locked;
    entry = Place(fd, nullptr);
  }
  const int result = close(fd), error = errno;
  Unreference(entry);
  errno = error;
  return result;
}

void Forget(int fd) {
  Close(fd, [](int) { return 0; });
}

void NoteDuplicate(int original, int copy) {
  if (copy < 0 || copy == original || copy >= kMaxDescriptors) return;
  Entry* entry = ReferenceFile(original);
  Forget(copy);
  if (!entry) return;
  Locked locked;
  Place(copy, entry);
}

bool Vacate(int fd) {
  if (!IsHidden(fd)) return true;
  Guest* provider = guest;
  if (provider) provider->Pause();
  int moved = 0;
  {
    Locked locked;
    Entry* entry = entries[fd];
    if (entry && entry->hidden) moved = RawFcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (moved > 0) {
      Place(fd, nullptr);
      if (moved < kMaxDescriptors) Place(moved, entry);
      *entry->hidden = moved;  // `fd` stays open, so that no other thread is given its number
    }
  }
  if (provider) provider->Resume();
  if (moved < 0) errno = EMFILE;
  return moved >= 0;
}

bool IsOwner() { return owner != 0 && getpid() == owner; }

unsigned EndOfTable() { return end_of_table; }

std::atomic<DescriptorWatcher*> descriptor_watcher;

void OnImmediateExit() {
  Guest* provider = guest;
  if (provider && IsOwner()) provider->OnImmediateExit();
}

}  // namespace softrvt::shim

// Until the provider calls this the shim keeps no state, and costs a fork nothing.
extern "C" [[gnu::visibility("default")]] softrvt::shim::Shim* softrvt_shim() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, softrvt::shim::Start);
  return &softrvt::shim::hooks;
}
