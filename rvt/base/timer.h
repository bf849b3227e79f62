#pragma once

#include <functional>
#include <vector>

#include "rvt/types.h"

namespace softrvt::rvt {

class Timer;

// The engine's time, and its running timers in a heap. Equal deadlines expire in starting order.
class Clock {
 public:
  Time now() const { return now_; }
  void Set(Time now) { now_ = std::max(now_, now); }
  Time NextDeadline() const;
  bool ExpireOne();  // false if none is due

 private:
  friend class Timer;

  void Settle(size_t position);
  void Remove(Timer& timer);

  Time now_;
  uint64_t starts_ = 0;
  std::vector<Timer*> heap_;
};

class Timer {
 public:
  Timer(Clock& clock, std::function<void()> on_expiry)
      : clock_(clock), on_expiry_(std::move(on_expiry)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { Stop(); }

  bool running() const { return deadline_ != kNever; }
  void Start(Duration length);  // or restart
  void Stop() {
    if (running()) clock_.Remove(*this);
  }

 private:
  friend class Clock;

  bool ExpiresBefore(const Timer& other) const {
    return deadline_ != other.deadline_ ? deadline_ < other.deadline_ : order_ < other.order_;
  }

  Clock& clock_;
  std::function<void()> on_expiry_;
  Time deadline_ = kNever;
  uint64_t order_ = 0;
  size_t position_ = 0;
};

}  // namespace softrvt::rvt
