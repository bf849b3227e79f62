// The parts that need no engine. tests/check has the checker as a user meets it.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>

#include "check/journal.h"
#include "check/live/shadow.h"

namespace softrvt::check {
namespace {

// Addresses are offsets into `bytes`.
struct Arena final : rvt::UserMemory {
  bool ReadMemory(rvt::MrId, uint64_t address, rvt::MutableBytes into) override {
    if (address + into.size() > bytes.size()) return false;
    std::memcpy(into.data(), &bytes[address], into.size());
    bytes_read += into.size();
    return true;
  }
  size_t ReadMemoryWithCrc(rvt::MrId, uint64_t, std::span<rvt::CrcSlot>) override { return 0; }
  bool WriteMemory(rvt::MrId, uint64_t, rvt::Bytes) override { return false; }
  std::optional<uint64_t> UpdateWord(rvt::MrId, uint64_t, rvt::Operation, uint64_t,
                                     uint64_t) override {
    return std::nullopt;
  }

  std::vector<uint8_t> bytes = std::vector<uint8_t>(30'000);
  size_t bytes_read = 0;
};

class ShadowTest : public testing::Test {
 protected:
  using Report = std::tuple<Shadow::Damage, Role, uint64_t, uint64_t>;
  using Reports = std::vector<Report>;

  Reports Take() { return std::exchange(reports_, {}); }

  Arena arena_;
  Reports reports_;
  Shadow shadow_{arena_, [this](Shadow::Damage damage, Role role, Range range) {
                   reports_.emplace_back(damage, role, range.begin, range.end);
                 }};
};

TEST_F(ShadowTest, SeesExactlyTheProgramsChangesToHeldBytes) {
  std::mt19937 random(1);
  const auto pick_range = [&] {
    const uint64_t begin = random() % 20'000;
    return Range{begin, begin + 1 + random() % (random() % 2 == 0 ? 4 : 10'000)};
  };
  std::vector<std::pair<Range, Role>> held;
  for (int step = 0; step < 3000; ++step) {
    if (random() % 12 >= held.size()) {
      held.emplace_back(pick_range(), random() % 2 == 0 ? Role::kSource : Role::kSink);
      shadow_.Hold(held.back().first, held.back().second);
    } else {
      const auto leaving = held.begin() + static_cast<ptrdiff_t>(random() % held.size());
      shadow_.Release(leaving->first, leaving->second);
      held.erase(leaving);
    }
    const Range written = pick_range();
    std::memset(&arena_.bytes[written.begin], step, written.size());
    shadow_.DeviceWrote(written.begin, {&arena_.bytes[written.begin], written.size()});

    const Range near = held.empty() ? pick_range() : held[random() % held.size()].first;
    const uint64_t changed =
        std::max<uint64_t>(random() % 2 ? near.begin : near.end, 1) - random() % 2;
    ++arena_.bytes[changed];
    Reports expected;
    for (const Role role : {Role::kSource, Role::kSink}) {
      const auto covers = [&](const auto& holder) {
        return holder.second == role && !holder.first.Within({changed, changed + 1}).empty();
      };
      if (std::ranges::any_of(held, covers)) {
        expected.emplace_back(Shadow::Damage::kChanged, role, changed, changed + 1);
      }
    }
    step % 2 == 0 ? shadow_.Verify({0, arena_.bytes.size()}) : shadow_.DeviceRead(0, arena_.bytes);
    ASSERT_EQ(Take(), expected) << "step " << step;
  }
  for (const auto& [range, role] : held) shadow_.Release(range, role);
  EXPECT_EQ(shadow_.pieces(), 0U);
}

TEST_F(ShadowTest, ALongLivedRangeIsNotLeftInPieces) {
  shadow_.Hold({0, 1000}, Role::kSink);
  for (uint64_t i = 0; i < 900; ++i) {
    shadow_.Hold({i, i + 7}, Role::kSource);
    shadow_.Release({i, i + 7}, Role::kSource);
  }
  EXPECT_EQ(shadow_.pieces(), 1U);
}

TEST_F(ShadowTest, OnlyTheLastHolderPaysForVerifying) {
  const Range range{0, 20'000};
  for (int i = 0; i < 10; ++i) shadow_.Hold(range, Role::kSource);
  arena_.bytes_read = 0;
  arena_.bytes[1] = arena_.bytes[19'000] = 1;
  for (int i = 0; i < 10; ++i) {
    shadow_.VerifyBeforeRelease(range, Role::kSource);
    shadow_.Release(range, Role::kSource);
  }
  EXPECT_EQ(arena_.bytes_read, range.size());
  EXPECT_EQ(Take(), (Reports{{Shadow::Damage::kChanged, Role::kSource, 1, 19'001}}));
}

TEST_F(ShadowTest, MemoryThatGoesAwayIsReportedOnce) {
  shadow_.Hold({100, 200}, Role::kSource);
  arena_.bytes.resize(150);
  shadow_.Verify({0, 200});
  shadow_.Verify({0, 200});
  EXPECT_EQ(Take(), (Reports{{Shadow::Damage::kUnmapped, Role::kSource, 100, 200}}));
}

class JournalTest : public testing::Test {
 protected:
  JournalTest() {
    EXPECT_NE(mkdtemp(directory_.data()), nullptr);
    writer_ = JournalWriter::Create(directory_);
    path_ = std::filesystem::directory_iterator(directory_)->path();
  }
  ~JournalTest() override { std::filesystem::remove_all(directory_); }

  std::string directory_ = testing::TempDir() + "/journal-XXXXXX";
  std::unique_ptr<JournalWriter> writer_;
  std::string path_;
  const Finding warning_{Kind::kRecvBufferModified,
                         7,
                         "words",
                         rvt::Qpn{9},
                         {2, 3},
                         4,
                         5,
                         6,
                         {{"posted", {{"/bin/program", 0x1234}, {"", 1}}}, {"registered", {}}}};
};

TEST_F(JournalTest, AReaderGetsEachFindingOnce) {
  JournalReader reader(path_);
  for (int i = 0; i < 2; ++i) {
    EXPECT_TRUE(reader.ReadNew().empty());
    ASSERT_TRUE(writer_->Append(warning_));
    EXPECT_EQ(reader.ReadNew(), std::vector{warning_});
  }
  EXPECT_FALSE(reader.lost_error());
}

TEST_F(JournalTest, AnErrorCountsEvenIfTheFileIsFull) {
  size_t written = 0;
  while (writer_->Append(warning_)) ++written;
  Finding error = warning_;
  error.kind = Kind::kStaleKey;
  EXPECT_FALSE(writer_->Append(error));
  JournalReader reader(path_);
  EXPECT_EQ(reader.ReadNew().size(), written);
  EXPECT_TRUE(reader.lost_error());
}

TEST_F(JournalTest, AStrayWriteAnywhereYieldsNoNonsense) {
  writer_->Append(warning_);
  std::fstream file(path_, std::ios::in | std::ios::out | std::ios::binary);
  for (int position = 0; position < 160; ++position) {
    const auto original = static_cast<char>(file.seekg(position).get());
    file.seekp(position).put('\xff').flush();
    for (const Finding& finding : JournalReader(path_).ReadNew()) {
      EXPECT_LT(rvt::Raw(finding.kind), kKinds);
      EXPECT_LT(Describe(finding).size(), 1000U);
    }
    file.seekp(position).put(original).flush();
  }
}

}  // namespace
}  // namespace softrvt::check
