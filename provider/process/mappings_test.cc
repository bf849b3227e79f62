#include "provider/process/mappings.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

namespace softrvt::provider {
namespace {

TEST(Mappings, TheTextSaysWhatAQueryDoes) {
  const size_t page = getpagesize();
  auto* pages =
      static_cast<char*>(mmap(nullptr, 5 * page, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  ASSERT_NE(pages, MAP_FAILED);
  mprotect(pages + page, page, PROT_READ | PROT_WRITE);
  munmap(pages + 2 * page, page);
  mprotect(pages + 3 * page, page, PROT_READ);
  const auto start = reinterpret_cast<uint64_t>(pages);

  for (const auto source : {Mappings::Source::kBest, Mappings::Source::kText}) {
    Mappings mappings(SIZE_MAX, source);
    const Mapping first = mappings.From(start + page + 1).value_or(Mapping());
    EXPECT_NE(first.inode, 0);
    EXPECT_EQ(first, (Mapping{start + page, start + 2 * page, true, true, true, first.inode}));
    EXPECT_EQ(mappings.From(first.end),
              (Mapping{start + 3 * page, start + 4 * page, true, false, true, first.inode}));
    EXPECT_EQ(mappings.From(UINT64_MAX), std::nullopt);
    EXPECT_FALSE(mappings.gave_up());
  }
  munmap(pages, 5 * page);
}

TEST(Mappings, ReadingTextStopsAtItsLimit) {
  Mappings mappings(2, Mappings::Source::kText);
  EXPECT_EQ(mappings.From(reinterpret_cast<uint64_t>(&mappings)), std::nullopt);
  EXPECT_TRUE(mappings.gave_up());
}

}  // namespace
}  // namespace softrvt::provider
