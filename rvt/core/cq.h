#pragma once

#include "rvt/base/ring.h"
#include "rvt/core/environment.h"

namespace softrvt::rvt {

// How far a send queue's slots are free. Polling a completion frees all up to its own.
struct FreedSlots {
  uint64_t count = 0;
  uint32_t completions_unpolled = 0;
};

class Cq {
 public:
  struct Entry {
    Completion completion;
    FreedSlots* slots = nullptr;  // for a send
    uint64_t frees = 0;
  };

  Cq(Environment& environment, uint32_t id, uint32_t capacity, void* owner)
      : environment_(environment), id_(id), capacity_(capacity), owner_(owner) {}

  uint32_t id() const { return id_; }
  bool overrun() const { return overrun_; }
  size_t size() const { return entries_.size(); }
  bool full() const { return entries_.size() >= capacity_; }
  bool armed() const { return armed_ != Notify::kNone; }
  uint64_t polls() const { return polls_; }
  WorkId NextWorkId() { return {id_, ++posted_}; }

  bool Push(const Entry& entry);  // false if the completion was lost (RC-79)
  size_t Poll(std::span<Completion> completions);
  void Arm(Notify when) { armed_ = std::max(armed_, when); }
  Status Resize(uint32_t capacity);

  // The completions of a queue that was reset or destroyed stay, but free nothing.
  void Forget(FreedSlots& slots);
  void Purge(Qpn qpn);  // after Forget

  uint32_t users = 0;  // QPs and XRC SRQs

 private:
  Environment& environment_;
  const uint32_t id_;
  uint32_t capacity_;
  void* const owner_;
  Notify armed_ = Notify::kNone;
  bool overrun_ = false;
  uint64_t posted_ = 0;
  uint64_t polls_ = 0;
  Ring<Entry> entries_;
};

}  // namespace softrvt::rvt
