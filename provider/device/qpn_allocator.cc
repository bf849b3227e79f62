#include "provider/device/qpn_allocator.h"

#include "rvt/invariant.h"

namespace softrvt::provider {
namespace {

constexpr uint32_t kBlockSize = 256;
constexpr size_t kQuarantine = 32;  // a freed QPN waits for at least this many others

}  // namespace

// QPNs 0 and 1 are special, 0x80xxxx are KDETH's and 0xffffff is multicast's.
bool QpnAllocator::CanUse(uint16_t block) const {
  return block != 0 && block >> 8 != 0x80 && block != 0xffff && !blocks_.contains(block);
}

void QpnAllocator::AddBlock(uint16_t block, uint64_t first) {
  SOFTRVT_INVARIANT(CanUse(block));
  blocks_.insert(block);
  for (uint32_t i = kBlockSize; i-- > 0;) {
    free_.push_front(rvt::Qpn(block * kBlockSize + (first + i) % kBlockSize));
  }
}

bool QpnAllocator::runs_low() const { return free_.size() <= kQuarantine; }

std::optional<rvt::Qpn> QpnAllocator::Allocate() {
  if (free_.empty()) return std::nullopt;
  const rvt::Qpn qpn = free_.front();
  free_.pop_front();
  return qpn;
}

void QpnAllocator::Free(rvt::Qpn qpn) {
  SOFTRVT_INVARIANT(blocks_.contains(rvt::Raw(qpn) / kBlockSize));
  free_.push_back(qpn);
}

}  // namespace softrvt::provider
