#include "cli/simulation/progress_bar.h"

#include <unistd.h>

#include <cstdio>
#include <string>

#include "bazel/absl_strings.h"

namespace softrvt::cli {
namespace {

constexpr size_t kWidth = 30;
constexpr std::chrono::milliseconds kBetweenBars(100), kBetweenLines(2000);
constexpr char kWipeLine[] = "\r\033[K";

}  // namespace

ProgressBar::ProgressBar(Style style) : style_(style), visible_(isatty(STDERR_FILENO)) {}

ProgressBar::~ProgressBar() {
  if (style_ == Style::kBar && drawn_ != start_) std::fputs(kWipeLine, stderr);
}

void ProgressBar::Update(uint64_t done, uint64_t total) {
  const bool in_place = style_ == Style::kBar;
  const auto interval = in_place ? kBetweenBars : kBetweenLines;
  if (!visible_ || done == 0 || done > total || Clock::now() - drawn_ < interval) return;
  drawn_ = Clock::now();
  const double share = static_cast<double>(done) / static_cast<double>(total);
  const double seconds = std::chrono::duration<double>(drawn_ - start_).count();
  std::string bar(static_cast<size_t>(share * kWidth), '#');
  bar.resize(kWidth, '.');
  absl::FPrintF(stderr, "%s[%s] %d/%d, %.0f s left%s", in_place ? kWipeLine : "", bar, done, total,
                seconds / share - seconds, in_place ? "" : "\n");
}

}  // namespace softrvt::cli
