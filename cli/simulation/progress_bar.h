#pragma once

#include <chrono>
#include <cstdint>

namespace softrvt::cli {

// Drawn on stderr if that is a terminal, and wiped at the end.
class ProgressBar {
 public:
  enum class Style : uint8_t { kBar, kLines };  // lines are rarer, and stay

  explicit ProgressBar(Style style = Style::kBar);
  ~ProgressBar();

  void Update(uint64_t done, uint64_t total);

 private:
  using Clock = std::chrono::steady_clock;

  const Style style_;
  const bool visible_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point drawn_ = start_;
};

}  // namespace softrvt::cli
