#include "sim/model/region.h"

#include <algorithm>
#include <cstring>

#include "net/fault/random.h"

namespace softrvt::sim {

void FillPattern(uint64_t pattern, uint64_t offset, rvt::MutableBytes into) {
  while (!into.empty()) {
    const uint64_t word = net::Random(pattern << 32 | offset / 8).Next();
    const size_t skip = offset % 8;
    const size_t count = std::min(8 - skip, into.size());
    if (count == 8) {
      std::memcpy(into.data(), &word, 8);
    } else {
      std::memcpy(into.data(), reinterpret_cast<const uint8_t*>(&word) + skip, count);
    }
    into = into.subspan(count);
    offset += count;
  }
}

std::optional<size_t> FindMismatch(uint64_t pattern, uint64_t offset, rvt::Bytes bytes) {
  uint8_t expected[512];
  for (size_t done = 0; done < bytes.size(); done += sizeof(expected)) {
    const rvt::Bytes part = bytes.subspan(done, std::min(sizeof(expected), bytes.size() - done));
    FillPattern(pattern, offset + done, {expected, part.size()});
    if (std::memcmp(part.data(), expected, part.size()) != 0) {
      return done + (std::ranges::mismatch(part, expected).in1 - part.begin());
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> Region::OffsetOf(uint64_t iova, uint64_t size) const {
  uint64_t before = 0;
  for (const rvt::Sge& sge : sges) {
    if (iova >= sge.address && size <= sge.length && iova - sge.address <= sge.length - size) {
      return before + (iova - sge.address);
    }
    before += sge.length;
  }
  return std::nullopt;
}

}  // namespace softrvt::sim
