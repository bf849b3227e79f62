#include "rvt/core/congestion_window.h"

#include <algorithm>

namespace softrvt::rvt {
namespace {

constexpr uint32_t kStepBytes = 4096 + kPacketOverheadBytes;
// With fewer packets in flight, most losses would be found by a timeout and not by a NAK.
constexpr uint32_t kSmallestBytes = 4 * kStepBytes;

}  // namespace

// RC-94, RC-103. Where a loss costs a round trip and not a timeout, a smaller cut is safe.
void CongestionWindow::OnLoss() {
  const uint32_t cut = bytes_ / (recovery_ == Recovery::kAdaptive ? 4 : 2);
  bytes_ = std::min(max_bytes_, std::max(bytes_ - cut, kSmallestBytes));
  delivered_bytes_ = 0;
  just_cut_ = true;
}

void CongestionWindow::OnProbe() {
  if (!just_cut_) OnLoss();
}

void CongestionWindow::OnDelivered(uint32_t bytes) {
  just_cut_ = false;
  if (!reduced()) return;
  delivered_bytes_ += bytes;
  if (delivered_bytes_ < bytes_) return;
  delivered_bytes_ = 0;
  bytes_ = std::min(max_bytes_, bytes_ + kStepBytes);
}

}  // namespace softrvt::rvt
