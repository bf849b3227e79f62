// The device as one process sees it: an engine, a link, and the lock and thread that drive them.
//
//   Device* device = Device::Get();
//   if (!device) return errno;
//   Device::Lock lock(*device);
//   device->engine().SendManagementDatagram(route, mad);  // leaves when `lock` is released
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "provider/device/addressing.h"
#include "provider/device/component.h"
#include "provider/device/pacing.h"
#include "provider/device/progress_thread.h"
#include "provider/device/qpn_allocator.h"
#include "provider/link/link.h"
#include "provider/process/guarded_memory.h"
#include "rvt/engine.h"
#include "tid/context.h"

namespace softrvt::provider {

inline constexpr uint32_t kLargestMtu = 4096;

// The `owner` of each of the engine's CQs, QPs and SRQs is one of these.
class EventTarget {
 public:
  virtual void OnCompletionEvent() {}
  virtual void OnAsyncEvent(rvt::AsyncEvent event) = 0;

 protected:
  ~EventTarget() = default;
};

class Device final : private rvt::Host, private PacketSink {
 public:
  // The device of this process, built on first use and never destroyed. Null, with errno set, if
  // it cannot be built. A forked child gets a new one.
  static Device* Get();
  // Says how Get() builds it, and takes on the duties of fork and exit. Call it once.
  static void Install(std::unique_ptr<Device> (*build)());

  Device(std::unique_ptr<Link> link, const rvt::IpAddress& address, const rvt::Config& config,
         const tid::Config& tid_config);

  // Needed for every method below but inherited(), addressing() and Poll(). It is not recursive.
  // Taking it tells the engine the time; releasing it sends what is queued and arms the next
  // deadline. The thread cannot be cancelled while it holds it.
  class Lock {
   public:
    explicit Lock(Device& device);
    Lock(const Lock&) = delete;
    ~Lock();

    // Lets the output wait for more, provided that someone is sure to send it within a nap or two.
    void HoldOutput(bool hold = true) { hold_output_ = hold; }
    void NotePosted(size_t requests) {
      HoldOutput(device_.coalescer_.OnPost(device_.engine_.now(), requests));
    }

   private:
    Device& device_;
    int cancel_state_ = 0;
    bool hold_output_ = false;
  };

  // True in a forked child for its parent's device, which must then be left alone.
  bool inherited() const { return inherited_; }
  const Addressing& addressing() const { return addressing_; }

  rvt::Engine& engine() { return engine_; }
  Link& link() { return *link_; }
  uint32_t port_mtu() const { return port_mtu_; }  // payload bytes, 256..4096
  uint32_t max_mtu() const { return link_->fragments() ? kLargestMtu : port_mtu_; }

  // Opens a port on the link, as Link::OpenPort does, and sees that it is served from now on.
  // With standard RoCEv2, port 4791 is shared: it may be opened many times, and is never closed.
  int OpenPort(uint16_t port);
  void ClosePort(uint16_t port);  // after sending what is queued

  int AllocateQpn(rvt::Qpn& qpn);  // returns 0 or an errno
  void FreeQpn(rvt::Qpn qpn) { qpns_.Free(qpn); }

  bool AcceptsPeer(rvt::Qpn qpn, const rvt::QpAttributes& path) const {
    return std::ranges::all_of(components_,
                               [&](const auto& each) { return each->AcceptsPeer(qpn, path); });
  }

  // Polls a CQ for the program. If it is empty, the caller's thread drives the engine.
  size_t Poll(rvt::Cq& cq, std::span<rvt::Completion> completions);
  // Receives, runs timers and transmits, once and without waiting. True if a packet arrived.
  bool Progress();
  // The caller is about to block, so the progress thread should take over at once.
  void HandOver();
  rvt::Time NextDeadline() const;

  template <typename Part>
  Part& Attach(std::unique_ptr<Part> component) {
    Part& attached = *component;
    components_.push_back(std::move(component));
    return attached;
  }
  template <typename Part>
  Part* Find() const {
    for (const auto& component : components_) {
      if (auto* part = dynamic_cast<Part*>(component.get())) return part;
    }
    return nullptr;
  }

  // Has the progress thread, if the link allows one, call OnReadable while `descriptor` is
  // readable. Returns 0 or an errno.
  int Watch(const shim::PrivateFd& descriptor, Component& component);

  // Puts `door` in front of the user's memory, and returns the door that it must pass calls on to.
  rvt::UserMemory& WrapMemory(rvt::UserMemory& door) { return *std::exchange(door_, &door); }

 private:
  friend class Process;

  bool ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) override;
  size_t ReadMemoryWithCrc(rvt::MrId mr, uint64_t address, std::span<rvt::CrcSlot> slots) override;
  bool WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) override;
  std::optional<uint64_t> UpdateWord(rvt::MrId mr, uint64_t address, rvt::Operation operation,
                                     uint64_t swap_or_add, uint64_t compare) override;
  void OnCompletionEvent(void* owner) override;
  void OnAsyncEvent(rvt::AsyncEvent event, void* owner) override;
  uint64_t Random() override { return link_->Random(); }
  void OnPackets(std::span<const rvt::IncomingPacket> packets) override;
  void OnUnreachable(const rvt::Route& route, rvt::Bytes start) override;

  bool ReceiveAndRunTimers();
  bool Transmit();  // true if anything was sent
  void StepAside(Backoff::Step step, rvt::Time now, rvt::Time deadline,
                 std::array<int, 2> descriptors);
  std::array<int, 2> LinkDescriptors() const {
    return {link_->descriptor(), link_->favourite_descriptor()};
  }
  int StartThread();
  ProgressThread::Plan TakeTurn();
  void Stop();  // at exit, with the mutex held

  std::unique_ptr<Link> link_;
  Addressing addressing_;
  uint32_t port_mtu_;
  GuardedMemory memory_;
  rvt::UserMemory* door_ = &memory_;
  std::vector<std::unique_ptr<Component>> components_;
  tid::Context tid_;
  rvt::Engine engine_;
  rvt::PacketBatch batch_;
  QpnAllocator qpns_;
  bool roce_port_open_ = false;
  bool has_favourite_ = false;
  bool inherited_ = false;
  bool stopped_ = false;

  std::mutex mutex_;
  std::atomic<int> waiters_ = 0;
  ProgressThread thread_;
  bool thread_napping_ = false;
  rvt::Time thread_deadline_ = rvt::kNever;  // when it wakes by itself, unless it is napping
  Coalescer coalescer_;
  PollWatch poll_watch_;
  StreamWatch stream_watch_;
  Backoff backoff_;
};

// Sizes the engine's windows so that a socket like the link's is never overrun.
void FitBudgets(const Link& link, rvt::Config& config);

}  // namespace softrvt::provider
