#include "cli/simulation/progress_bar.h"

#include <unistd.h>

#include <cstdio>
#include <string>

#include "bazel/absl_strings.h"

namespace softrvt::cli {
namespace {

constexpr size_t kWidth = 30;
constexpr auto kInterval = std::chrono::milliseconds(100);
constexpr char kWipeLine[] = "\r\033[K";

}  // namespace

ProgressBar::ProgressBar() : visible_(isatty(STDERR_FILENO)) {}

ProgressBar::~ProgressBar() {
  if (drawn_ != start_) std::fputs(kWipeLine, stderr);
}

void ProgressBar::Update(uint64_t done, uint64_t total) {
  if (!visible_ || done == 0 || done > total || Clock::now() - drawn_ < kInterval) return;
  drawn_ = Clock::now();
  const double share = static_cast<double>(done) / static_cast<double>(total);
  const double seconds = std::chrono::duration<double>(drawn_ - start_).count();
  std::string bar(static_cast<size_t>(share * kWidth), '#');
  bar.resize(kWidth, '.');
  absl::FPrintF(stderr, "%s[%s] %d/%d, %.0f s left", kWipeLine, bar, done, total,
                seconds / share - seconds);
}

}  // namespace softrvt::cli
