#include "provider/process/guarded_memory.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

namespace softrvt::provider {
namespace {

// A fault stops a write at the same place every time, which shows what it had stored by then.
TEST(GuardedMemory, TheLastEightBytesAreStoredAfterAllTheRest) {  // RC-50
  const size_t page = getpagesize();
  auto* pages = static_cast<uint8_t*>(
      mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_NE(pages, MAP_FAILED);
  GuardedMemory::InstallGuard();
  GuardedMemory memory;
  uint8_t* tail = pages + page;

  for (const size_t body : {1, 8, 24, 100, 500, 1016, 4088}) {
    const std::vector<uint8_t> message(body + 8, 0xab);
    const auto address = reinterpret_cast<uint64_t>(tail - body);
    std::fill_n(pages, 2 * page, 0);
    mprotect(pages, page, PROT_READ);
    EXPECT_FALSE(memory.WriteMemory(rvt::MrId{1}, address, message));
    EXPECT_EQ(std::count(tail, tail + 8, 0), 8) << body;

    mprotect(pages, page, PROT_READ | PROT_WRITE);
    EXPECT_TRUE(memory.WriteMemory(rvt::MrId{1}, address, message));
    EXPECT_TRUE(std::equal(message.begin(), message.end(), tail - body));
  }
  munmap(pages, 2 * page);
}

TEST(GuardedMemory, SlotsAreFilledAndSummedUpToTheOneThatFaults) {
  const size_t page = getpagesize();
  auto* pages = static_cast<uint8_t*>(
      mmap(nullptr, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_NE(pages, MAP_FAILED);
  for (size_t i = 0; i < 3 * page; ++i) pages[i] = i % 251;
  mprotect(pages + 2 * page, page, PROT_NONE);
  GuardedMemory::InstallGuard();

  const size_t each = page * 3 / 4;
  std::vector<uint8_t> copy(4 * each);
  std::vector<rvt::CrcSlot> slots;
  for (uint32_t i = 0; i < 4; ++i) slots.push_back({{&copy[i * each], each}, i});
  ASSERT_EQ(
      GuardedMemory().ReadMemoryWithCrc(rvt::MrId{1}, reinterpret_cast<uint64_t>(pages), slots), 2);
  EXPECT_TRUE(std::equal(pages, pages + 2 * each, copy.begin()));
  for (const uint32_t i : {0, 1}) EXPECT_EQ(slots[i].crc, rvt::Crc32(i, {pages + i * each, each}));
  munmap(pages, 3 * page);
}

}  // namespace
}  // namespace softrvt::provider
