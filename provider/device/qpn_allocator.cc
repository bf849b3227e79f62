#include "provider/device/qpn_allocator.h"

#include <cerrno>
#include <vector>

namespace softrvt::provider {
namespace {

constexpr uint32_t kBlockSize = 256;
constexpr size_t kQuarantine = 32;  // a freed QPN waits for at least this many others

// QPNs 0 and 1 are special, 0x80xxxx are KDETH's and 0xffffff is multicast's.
bool IsUsable(int block) { return block != 0 && block >> 8 != 0x80 && block != 0xffff; }

}  // namespace

int QpnAllocator::Allocate(rvt::Qpn& qpn) {
  if (free_.size() <= kQuarantine) {
    const int block = OpenBlock();
    if (block < 0 && free_.empty()) return -block;
    // The kernel reuses ports, so a process does not start where the port's last owner did.
    const uint64_t first = link_.Random();
    for (uint32_t i = kBlockSize; block > 0 && i-- > 0;) {
      free_.push_front(rvt::Qpn(block * kBlockSize + (first + i) % kBlockSize));
    }
  }
  qpn = free_.front();
  free_.pop_front();
  return 0;
}

int QpnAllocator::OpenBlock() {
  int block = 0;
  if (standard_roce_) {
    do {
      block = static_cast<uint16_t>(link_.Random());
    } while (!IsUsable(block) || !blocks_.insert(block).second);
    return block;
  }
  std::vector<uint16_t> unusable;  // held open, so that they are not offered again
  while ((block = link_.OpenPort(0)) >= 0 && !IsUsable(block)) unusable.push_back(block);
  for (const uint16_t port : unusable) link_.ClosePort(port);
  return block;
}

}  // namespace softrvt::provider
