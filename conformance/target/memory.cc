#include "conformance/target/memory.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace softrvt::conformance {
namespace {

constexpr size_t kPageBytes = 4096;
constexpr size_t kMaxAllocationBytes = 64 << 20;
constexpr size_t kMaxAllocations = 64;

}  // namespace

void FillFromStream(uint64_t position, std::span<uint8_t> bytes) {
  for (uint8_t& byte : bytes) {
    const uint64_t mixed = ++position * 0x9e3779b97f4a7c15;
    byte = (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9 >> 56;
  }
}

Memory::~Memory() {
  for (const auto allocation : allocations_) std::free(allocation.data());
}

uint8_t* Memory::Allocate(uint64_t length) {
  void* start = nullptr;
  if (length > kMaxAllocationBytes || allocations_.size() == kMaxAllocations ||
      posix_memalign(&start, kPageBytes, length + 1) != 0) {
    throw TargetError("a case may have 64 regions of 64 MiB, if memory allows");
  }
  FillFromStream(0, allocations_.emplace_back(static_cast<uint8_t*>(start), length));
  return allocations_.back().data();
}

uint8_t* Memory::Find(uint64_t address, uint64_t length) const {
  for (const auto allocation : allocations_) {
    const uint64_t offset = address - reinterpret_cast<uintptr_t>(allocation.data());
    if (offset <= allocation.size() && length <= allocation.size() - offset) {
      return allocation.data() + offset;
    }
  }
  return nullptr;
}

std::optional<Message> Memory::Serve(const Message& call) {
  const std::string& name = call.name();
  const bool word = name == "store" || name == "load";
  if (!word && name != "fill" && name != "compare") return std::nullopt;
  const uint64_t length = word ? sizeof(uint64_t) : call["len"];
  uint8_t* start = Find(call["address"], length);
  if (!start) return Message::Result(EFAULT);

  if (name == "load") {
    uint64_t value = 0;
    std::memcpy(&value, start, length);
    return Message::Result(0, {{"value", value}});
  }
  if (name == "store") {
    const uint64_t value = call["value"];
    std::memcpy(start, &value, length);
  } else if (name == "fill") {
    FillFromStream(call["from"], {start, length});
  } else {
    std::vector<uint8_t> expected(length);
    FillFromStream(call["from"], expected);
    const size_t at = std::mismatch(expected.begin(), expected.end(), start).second - start;
    if (at < length) return Message::Result(0, {{"at", at}, {"found", start[at]}});
  }
  return Message::Result(0);
}

}  // namespace softrvt::conformance
