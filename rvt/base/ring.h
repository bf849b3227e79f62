#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "rvt/invariant.h"

namespace softrvt::rvt {

// A queue whose elements keep one index for life, so that cursors into it only ever count up.
// It allocates as it grows, which keeps idle QPs small, and moves its elements when it does.
template <typename T>
class Ring {
 public:
  using Index = uint64_t;

  Index first() const { return first_; }
  Index limit() const { return limit_; }  // one past the newest
  size_t size() const { return limit_ - first_; }
  bool empty() const { return first_ == limit_; }

  T& operator[](Index index) { return slots_[SlotOf(index)]; }
  const T& operator[](Index index) const { return slots_[SlotOf(index)]; }
  T& front() { return (*this)[first_]; }
  const T& front() const { return (*this)[first_]; }
  T& back() { return (*this)[limit_ - 1]; }
  const T& back() const { return (*this)[limit_ - 1]; }

  T& Push(T value) { return Reuse() = std::move(value); }
  void PopFront() {
    T& oldest = front();
    ++first_;
    oldest = T();
  }
  void PopBack() {
    T& newest = back();
    --limit_;
    newest = T();
  }
  void Clear() {
    while (!empty()) PopFront();
  }

  // Like Push and PopFront, but a slot keeps its contents, and so the buffers that they own.
  T& Reuse() {
    if (size() == capacity_) Grow();
    ++limit_;
    return back();
  }
  void Recycle() {
    SOFTRVT_INVARIANT(!empty());
    ++first_;
  }

  // The oldest element that `matches`, or null.
  template <typename Predicate>
  T* Find(Predicate matches) {
    for (Index i = first_; i != limit_; ++i) {
      if (matches((*this)[i])) return &(*this)[i];
    }
    return nullptr;
  }

 private:
  size_t SlotOf(Index index) const {
    SOFTRVT_INVARIANT(first_ <= index && index < limit_);
    return index & (capacity_ - 1);
  }

  [[gnu::cold, gnu::noinline]] void Grow() {
    const size_t capacity = capacity_ == 0 ? 1 : 2 * capacity_;
    auto slots = std::make_unique<T[]>(capacity);
    for (Index i = first_; i != limit_; ++i) slots[i & (capacity - 1)] = std::move((*this)[i]);
    slots_ = std::move(slots);
    capacity_ = capacity;
  }

  std::unique_ptr<T[]> slots_;
  size_t capacity_ = 0;
  Index first_ = 0;
  Index limit_ = 0;
};

}  // namespace softrvt::rvt
