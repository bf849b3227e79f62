// Runs the suite on the engine, and checks that the suite itself is worth passing.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <regex>
#include <set>

#include "conformance/suite.h"
#include "conformance/target/engine_target.h"

namespace softrvt::conformance {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

const std::vector<Case>& AllCases() {
  static const std::vector<Case> kCases = LoadCases();
  return kCases;
}

std::string TestNameOf(const std::string& name) {
  return std::regex_replace(name, std::regex("\\W"), "_");
}

class Conformance : public testing::TestWithParam<size_t> {};

TEST_P(Conformance, Passes) {
  const auto target = MakeEngineTarget();
  for (const uint32_t first_psn : {0x5a0100, 0xffffff}) {  // the second wraps at once (RC-08)
    const Outcome outcome = Runner(*target, first_psn).Run(AllCases()[GetParam()]);
    ASSERT_EQ(outcome.verdict, Verdict::kPassed) << outcome.reason << "\n" << outcome.detail;
  }
}

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::Range(size_t{0}, AllCases().size()),
                         [](const auto& info) { return TestNameOf(AllCases()[info.param].name); });

class Mutant : public testing::TestWithParam<size_t> {};

TEST_P(Mutant, IsCaught) {
  const auto target = MakeEngineTarget(rvt::AllMutants()[GetParam()].mutant);
  Runner runner(*target);
  for (const Case& test : AllCases()) {
    if (runner.Run(test).verdict == Verdict::kFailed) return RecordProperty("by", test.name);
  }
  FAIL() << "no case notices that " << rvt::AllMutants()[GetParam()].bug;
}

INSTANTIATE_TEST_SUITE_P(, Mutant, testing::Range(size_t{0}, rvt::AllMutants().size()),
                         [](const auto& info) {
                           return TestNameOf(rvt::AllMutants()[info.param].name);
                         });

// The requirements that a page sets in bold.
std::set<std::string> RequirementsIn(const std::string& path) {
  std::ifstream page(path);
  EXPECT_TRUE(page) << path;
  const std::regex bold(R"(\*\*((RC|TID)-\d+)\*\*)");
  std::set<std::string> found;
  std::smatch match;
  for (std::string line; std::getline(page, line);) {
    if (std::regex_search(line, match, bold)) found.insert(match[1]);
  }
  return found;
}

TEST(Coverage, EveryRequirementHasACaseOrAReasonButNotBoth) {
  std::set<std::string> unclaimed = RequirementsIn("docs/protocol/rc.md");
  unclaimed.merge(RequirementsIn("docs/protocol/tid-rdma.md"));
  ASSERT_GT(unclaimed.size(), 190U);

  std::set<std::string> checked;
  for (const Case& test : AllCases())
    checked.insert(test.requirements.begin(), test.requirements.end());
  for (const std::string& id : checked) {
    EXPECT_TRUE(unclaimed.erase(id)) << "a case checks " << id << ", which is no requirement";
  }
  for (const std::string& id : RequirementsIn("docs/conformance.md")) {
    EXPECT_TRUE(unclaimed.erase(id)) << id << " is excused, but has a case or does not exist";
  }
  EXPECT_THAT(unclaimed, IsEmpty()) << "write a case, or give the reason in docs/conformance.md";
}

Outcome RunScript(const std::string& statements) {
  const Script script =
      ParseScript("t.rvt", "softrvt-conformance 1\ncase c\nchecks X\n" + statements, {});
  return Runner(*MakeEngineTarget()).Run(script.cases.at(0));
}

TEST(Mismatch, NamesTheFieldTheValuesThePlaceAndTheLadder) {
  const Outcome outcome = RunScript("connect\npost WRITE len=5\n> WRITE_ONLY psn=0 dmalen=6");
  EXPECT_EQ(outcome.verdict, Verdict::kFailed);
  EXPECT_EQ(outcome.reason, "dmalen: expected 6, actual 5");
  EXPECT_THAT(outcome.detail,
              AllOf(HasSubstr("t.rvt:6: > WRITE_ONLY"), HasSubstr("post WRITE len=5"),
                    HasSubstr("device --> WRITE_ONLY ackreq=1 psn=0")));
}

TEST(Mismatch, EveryKindOfCheckCanFail) {
  const std::pair<const char*, const char*> kWrong[] = {
      {"post WRITE", "packet: expected none"},
      {"post WRITE\nquiet", "packet: expected none"},
      {"post WRITE\n< ACK psn=0", "packet: expected none"},
      {"> ACK", "actual none"},
      {"post WRITE\n> SEND_ONLY", "actual WRITE_ONLY"},
      {"post WRITE\n> WRITE_ONLY from=1", "payload byte"},
      {"post WRITE\n> WRITE_ONLY len=4", "len"},
      {"post WRITE\n> WRITE_ONLY icrc=0", "icrc"},
      {"post WRITE\n> WRITE_ONLY\n> WRITE_ONLY after=T+1", "delay"},
      {"post WRITE\n> WRITE_ONLY\n> WRITE_ONLY after=T-1", "delay"},
      {"post WRITE\n> WRITE_ONLY\n< ACK psn=0", "send completion: expected none"},
      {"post WRITE\n> WRITE_ONLY\n< ACK psn=0\nsend-cq none", "actual SUCCESS"},
      {"post WRITE\n> WRITE_ONLY\n< ACK psn=0\nsend-cq SUCCESS id=2", "id"},
      {"post WRITE\n> WRITE_ONLY\n< ACK psn=0\nsend-cq SUCCESS imm=0", "imm"},
      {"post WRITE errno=EINVAL", "errno"},
      {"state ERR", "state"},
      {"event QP_FATAL", "event"},
      {"notified count=1", "count"},
      {"holds len=4", "byte 0"},
      {"store value=1\nuntouched len=8", "byte 0"},
      {"word value=1", "value"},
      {"usage references=1", "references"},
      {"let x=1\nexpect x=2", "x"},
  };
  for (const auto& [statements, reason] : kWrong) {
    const Outcome outcome = RunScript(std::string("connect\n") + statements);
    EXPECT_EQ(outcome.verdict, Verdict::kFailed) << statements;
    EXPECT_THAT(outcome.reason, HasSubstr(reason)) << statements;
  }
}

TEST(Script, MistakesAreErrorsWithAPlace) {
  const std::pair<const char*, const char*> kBad[] = {
      {"post WRITE\n> WRITE_ONLY pns=0", "`pns=` has no meaning"},
      {"< ACK", "`psn=` is missing"},
      {"< ACK psn=0 psn=1", "twice"},
      {"< HELLO psn=0", "no packet called HELLO"},
      {"post WRITE len=1/0", "division by zero"},
      {"post WRITE len=5x", "no number"},
      {"post WRITE len=size", "`size` has no value"},
      {"post WRITE qp=z", "no QP z"},
      {"post WRITE id=3..1", "runs backwards"},
      {"holds at=16K len=1", "not within a region"},
      {"jump", "no statement called `jump`"},
      {"repeat 2\nquiet", "no `end`"},
      {"repeat -1\nend", "a million"},
      {"batch\nquiet for=1s\nend", "within a batch"},
      {"loop\ndefine loop\nloop\nend", "too deeply"},
  };
  for (const auto& [statements, words] : kBad) {
    const std::string text = std::string("connect\n") + statements;
    EXPECT_THAT([&] { RunScript(text); },
                ThrowsMessage<ScriptError>(AllOf(HasSubstr("t.rvt:"), HasSubstr(words))));
  }
}

// That file is frozen: users' scripts must keep working.
TEST(Script, Version1StillRunsAndALaterOneIsRefused) {
  const std::vector<Case> cases = LoadCases({"tests/conformance/version-1.rvt"});
  ASSERT_EQ(cases.size(), 1U);
  EXPECT_EQ(Runner(*MakeEngineTarget()).Run(cases[0]).verdict, Verdict::kPassed);
  EXPECT_THAT([] { ParseScript("t.rvt", "softrvt-conformance 2\n", {}); },
              ThrowsMessage<ScriptError>(HasSubstr("version")));
}

}  // namespace
}  // namespace softrvt::conformance
