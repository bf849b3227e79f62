// What the libc shim and the provider know of each other. The shim is preloaded and links only
// libc; the provider, which may be loaded much later, finds it through softrvt_shim().
#pragma once

#include <poll.h>
#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace softrvt::shim {

// One open() of an emulated device node, shared by every descriptor duplicated from it.
class OpenFile {
 public:
  // Serves write(). `fd` is the descriptor that the program used. May block. Returns the count, or
  // a negated errno.
  virtual ssize_t Write(int fd, const void* bytes, size_t count) = 0;
  // The last descriptor has been closed and no Write is running. The file may delete itself.
  virtual void Release() = 0;

 protected:
  ~OpenFile() = default;
};

class DeviceNode {
 public:
  // Returns a real descriptor, which the program then owns and may poll, and sets `file`; or
  // returns a negated errno. The shim applies O_CLOEXEC and O_NONBLOCK, and makes fstat report a
  // character device.
  virtual int Open(OpenFile*& file) = 0;

 protected:
  ~DeviceNode() = default;
};

enum class Node {
  kVerbs,              // /dev/infiniband/uverbs0
  kConnectionManager,  // /dev/infiniband/rdma_cm
};

// The provider as a whole.
class Guest {
 public:
  // Bracket the renumbering of a private descriptor, during which none may be in use.
  virtual void Pause() = 0;
  virtual void Resume() = 0;
  // The process is about to end without running its exit handlers.
  virtual void OnImmediateExit() = 0;

 protected:
  ~Guest() = default;
};

// libibverbs and librdmacm allocate channels and identifiers themselves, so their end shows only as
// a call of free.
class FreeWatcher {
 public:
  enum class Verdict { kNotYet, kFree, kKeep };  // the last two end the watch

  virtual Verdict OnFree(void* block) = 0;

  FreeWatcher* outer = nullptr;  // takes over when this watch ends

 protected:
  ~FreeWatcher() = default;
};

// For --check, which puts a number from kFirstTombstone down where a dead channel had a descriptor.
class DescriptorWatcher {
 public:
  static constexpr int kFirstTombstone = -(1 << 20);

  virtual void OnClosed(int fd) = 0;  // an emulated descriptor, or a tombstone
  virtual void OnTombstoneUsed(int fd) = 0;

 protected:
  ~DescriptorWatcher() = default;
};

// Told of pages that leave the address space. Any thread may call it, with any lock held, even
// malloc's. Ranges may be unaligned, and include every page that they touch.
class PageWatcher {
 public:
  static constexpr uint64_t kAllPins = UINT64_MAX;

  // The pages are about to go, or have gone since `pins` had the value `pins_before`.
  virtual void OnUnmap(uint64_t begin, uint64_t end, uint64_t pins_before) = 0;
  virtual void OnDiscard(uint64_t begin, uint64_t end) = 0;  // only private pages are about to go
  virtual void OnDetach(uint64_t segment) = 0;               // before shmdt

  std::atomic<uint64_t> pins = 0;  // how many ranges it has ever been given

 protected:
  ~PageWatcher() = default;
};

class Shim {
 public:
  virtual void SetPageWatcher(PageWatcher* watcher) = 0;
  virtual void SetDescriptorWatcher(DescriptorWatcher* watcher) = 0;
  virtual FreeWatcher*& FreeWatcherOfThread() = 0;
  virtual void SetGuest(Guest* guest) = 0;
  virtual void SetNode(Node node, DeviceNode* device) = 0;  // until then, opening it gives ENODEV

  // The file behind one of the program's descriptors, or null. Only for comparing with known files.
  virtual OpenFile* FileOf(int fd) = 0;
  // Gives the program's descriptor `fd` a file, as opening a node does. False if out of memory.
  virtual bool Adopt(int fd, OpenFile* file) = 0;
  // The provider's own calls go straight to libc. This is the shim's, as the program has it.
  virtual void Close(int fd) = 0;

  // Makes a descriptor private: the program cannot close it, and if the program asks dup2 for its
  // number it moves, and `fd` is updated. A forked child has it closed, and `fd` set to -1.
  // Use PrivateFd rather than these two.
  virtual void Hide(std::atomic<int>& fd) = 0;
  virtual void CloseHidden(std::atomic<int>& fd) = 0;

  // Starts at 1, and rises whenever the program handles or blocks SIGSEGV or SIGBUS.
  virtual const std::atomic<uintptr_t>& FaultSignalChanges() = 0;

  // Between these the program's signal handlers do not run in this thread, but wait for the second.
  // They nest, and make no system call unless a signal has come. Prefer DeferredSignals.
  virtual void DeferSignals() = 0;
  virtual void DeliverSignals() = 0;

 protected:
  ~Shim() = default;
};

// The shim of this process, or null if it was not preloaded.
Shim* Find();

}  // namespace softrvt::shim
