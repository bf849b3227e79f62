#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "sim/builtin/catalogue.h"
#include "sim/report/recording.h"
#include "sim/report/report.h"
#include "sim/scenario/file.h"

namespace softrvt::sim {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::StartsWith;

Scenario Open(const std::string& name) {
  std::string error;
  const std::optional<NamedScenario> named = OpenScenario(name, error);
  EXPECT_TRUE(named) << error;
  return named.value().for_seed(named->default_seed);
}

// The scenario in its usual form, or the error.
std::string Read(const std::string& text) {
  std::string error;
  const std::optional<Scenario> scenario = ParseScenario(text, "f.toml", error);
  return scenario ? FormatScenario(*scenario) : error;
}

// `tables` start on line 2.
Outcome RunWith(const std::string& tables) {
  std::string error;
  const std::optional<Scenario> scenario = ParseScenario("version = 1\n" + tables, "f.toml", error);
  EXPECT_TRUE(scenario) << error;
  const Outcome outcome = Simulate(scenario.value());
  EXPECT_FALSE(outcome.violation) << Describe(outcome);
  return outcome;
}

std::string TraceOf(const Scenario& scenario) {
  trace::StringSink sink;
  SimulateAndRecord(scenario, rvt::Mutant::kNone, &sink, nullptr);
  return sink.text();
}

TEST(ScenarioFile, OpensVersion1) {
  const Scenario scenario = Open("sim/tests/version1.toml");
  EXPECT_EQ(scenario.seed, 9);
  EXPECT_EQ(scenario.hosts.at(0).engine.sink_budget_bytes, 64 << 10);
  EXPECT_EQ(scenario.hosts.at(1).tid.flows, 1);
  EXPECT_EQ(scenario.links.at(0).link.bits_per_second, 25'000'000'000);
  EXPECT_EQ(scenario.pairs.at(0).psn, 0xfffffe);
  EXPECT_THAT(scenario.work.at(0).sizes, testing::ElementsAre(100, 0, 2048));
  EXPECT_EQ(scenario.events.at(0).action, Upset::kPause);
  EXPECT_EQ(scenario.partitions.at(0).duration, 1ms);
  EXPECT_EQ(scenario.faults.loss, 0.01);
  const Outcome outcome = Simulate(scenario);
  EXPECT_FALSE(outcome.violation) << Describe(outcome);
  EXPECT_EQ(outcome.succeeded, 7);
  EXPECT_EQ(outcome.failed, 1);
}

TEST(ScenarioFile, ReadsTheSameWithCrlfOrAByteOrderMark) {
  const std::string plain = FormatScenario(Open("sim/tests/version1.toml"));
  std::string crlf;
  for (const char c : plain) crlf += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_EQ(Read(crlf), plain);
  EXPECT_EQ(Read("\xef\xbb\xbf" + plain), plain);
  EXPECT_EQ(Read("\xef\xbb\xbf" + crlf), plain);
}

TEST(ScenarioFile, NamesTheFileTheLineAndWhatWasExpected) {
  const std::string start = "version = 1\n[[work]]\nop = 'send'\n";
  const std::pair<std::string, std::string> cases[] = {
      {"", "f.toml:1: expected 'version = 1'"},
      {"\nversion = 2", "f.toml:2: version: expected 1"},
      {"version = 1", "f.toml:1: expected at least one [[work]]"},
      {"version = 1\nwork = 3", "f.toml:2: work: expected a [[work]] table, not 3"},
      {"version = 1\n\n[[work]]", "f.toml:3: missing key 'op': expected send, "},
      {start + "sise = 1", "f.toml:4: unknown key 'sise': expected one of qp, end, "},
      {start + "size = -1", "f.toml:4: size: expected a size such as"},
      {start + "count = [1]", "f.toml:4: count: expected a whole number from 1 to"},
      {start + "at = 5", "f.toml:4: at: expected a duration such as 200us, 5ms or 1.5s, not 5"},
      {start + "qp = 'x'", "f.toml:4: qp: expected the name of a qp (qp)"},
      {start + "size = ", "f.toml:4: "},
      {start + "[[qp]]\nmtu = 1500",
       "f.toml:5: mtu: expected 256, 512, 1024, 2048 or 4096, not 1500"},
      {start + "[[qp]]\n\nto = 'c'", "f.toml:6: to: expected the name of a host (a, b)"},
      {start + "[[host]]\nname = 'a'\n[host.tid]\nflows = 33", "f.toml:7: flows: expected a whole"},
      {start + "[faults]\nloss = 2", "f.toml:5: loss: expected a probability"},
      {start + "[faults]\nrules = [\n'drop 1st ack',\n'drop it']",
       "f.toml:7: rules: expected a kind"},
      {start + "[[work]]\nop = 'read'\nwindow = 1", "f.toml:6: window: expected a window that"},
      {std::string("\xff\xfev\0e\0", 6), "f.toml:1: expected UTF-8"},
  };
  for (const auto& [text, error] : cases) EXPECT_THAT(Read(text), StartsWith(error)) << text;
}

TEST(ScenarioFile, HoldsUpToItsStatedLimitsAndNoMore) {
  const auto with_named = [](const std::string& table, int count, const std::string& first) {
    std::string text = "version = 1\n[[work]]\nop = 'send'\n" + first;
    for (int i = 0; i < count; ++i) text += table + "\nname = 'n" + std::to_string(i) + "'\n";
    return text;
  };
  const auto expect_limit = [](const std::string& most, const std::string& more, const char* text) {
    std::string error;
    EXPECT_TRUE(ParseScenario(most, "f.toml", error)) << error;
    EXPECT_THAT(Read(more), testing::HasSubstr(text));
  };
  const std::string hosts = "[[host]]\nname = 'a'\n[[host]]\nname = 'b'\n";
  expect_limit(with_named("[[host]]", 198, hosts), with_named("[[host]]", 199, hosts), "200 hosts");
  expect_limit(with_named("[[qp]]", 9'999, "[[qp]]\n"), with_named("[[qp]]", 10'000, "[[qp]]\n"),
               "10000 pairs");
  const std::string work = "[[work]]\nop = 'write'\n";
  const std::string full = "version = 1\n" + work + "count = 1000000\nsize = '1GiB'\n";
  expect_limit(full, full + work, "1000000 requests");
  expect_limit(full, full + "offset = 1", "1GiB");
}

TEST(ScenarioFile, ARandomScenarioRunsTheSameFromItsFile) {
  for (uint64_t seed = 1; seed <= 30; ++seed) {
    const Scenario scenario = RandomScenario(seed);
    std::string error;
    const std::optional<Scenario> read = ParseScenario(FormatScenario(scenario), "f.toml", error);
    ASSERT_TRUE(read) << "seed " << seed << ": " << error;
    ASSERT_TRUE(TraceOf(*read) == TraceOf(scenario)) << "seed " << seed;
  }
}

TEST(RandomScenario, NeverHasAFlaw) {
  for (uint64_t seed = 1; seed <= 10'000; ++seed)
    ASSERT_FALSE(FindFlaw(RandomScenario(seed))) << seed;
}

TEST(Simulate, EveryBuiltInScenarioSucceeds) {
  for (const NamedScenario& named : BuiltInScenarios()) {
    if (named.name == "random") continue;
    const Outcome outcome = Simulate(named.for_seed(named.default_seed));
    EXPECT_TRUE(!outcome.violation && outcome.all_succeeded() && outcome.unfired_rules.empty())
        << named.name << "\n"
        << Describe(outcome);
  }
}

TEST(Simulate, TimeFollowsFromTheLink) {
  // 1000 bytes and 60 of headers go out in 8480 ns, and an ACK of 48 comes back in 384 ns.
  const Outcome outcome = RunWith(
      "link = {delay = '1ms', rate = '1Gbit/s'}\n"
      "work = {op = 'write', size = 1000}");
  EXPECT_EQ(outcome.time, 2ms + 8480ns + 384ns);
  EXPECT_EQ(outcome.bytes, 1000);
}

TEST(Simulate, ACutLinkDeservesRetryExceeded) {  // RC-38, RC-71
  const Outcome outcome = RunWith(
      "host = [{name = 'a', tid = {enabled = false}}, {name = 'b'}]\n"
      "qp = {retry_count = 2}\nwork = {op = 'read', size = '64KiB', count = 2}\n"
      "faults.rules = ['cut after 3rd read-response', 'drop 9th send']");
  EXPECT_EQ(outcome.failed, 1);
  EXPECT_EQ(outcome.flushed, 1);
  EXPECT_EQ(outcome.marks[Raw(rvt::Mark::kAckTimeout)], 2);
  EXPECT_THAT(Describe(outcome), HasSubstr("The rule 'drop 9th send' never fired."));
  EXPECT_EQ(outcome.unfired_rules.size(), 1);
}

TEST(Simulate, WithNoTimerALossMayStallForGood) {  // RC-35
  const Outcome outcome =
      RunWith("qp = {timeout = 0}\nwork = {op = 'send'}\nfaults.rules = 'drop 1st send'");
  EXPECT_EQ(outcome.packets, 1);
  EXPECT_FALSE(outcome.all_succeeded());
}

TEST(Simulate, AHandshakeThatNeverGetsThroughAbandonsItsWork) {
  const Outcome outcome = RunWith(
      "qp = {cm = true}\nfaults.loss = 1\n"
      "work = [{op = 'send'}, {op = 'send', end = 'to'}]");
  EXPECT_EQ(outcome.abandoned, 2);
}

// The random scenarios have too few QPs for any to wait its turn.
std::string ManyWriters(const std::string& patience) {
  const std::string host = "budget_patience = '" + patience +
                           "', tid = {page = 1024, min_transfer = 2048, segment_pages = 2}";
  std::string tables = "host = [{name = 'a', " + host + "}, {name = 'b', " + host + "}]\n";
  for (int i = 0; i < 50; ++i) {
    const std::string name = "'q" + std::to_string(i) + "'\n";
    tables += "[[qp]]\nmtu = 1024\nname = " + name;
    tables += "[[work]]\nop = 'write'\nqp = " + name;
    tables += "[[work]]\nop = 'write'\nsize = 5120\ncount = 12\nat = '1ms'\nqp = " + name;
  }
  return tables;
}

TEST(Simulate, TID_105_MoreWritersThanFlowsFinishUnderFaults) {
  const Outcome calm = RunWith(ManyWriters("100ms"));
  EXPECT_EQ(calm.marks[Raw(rvt::Mark::kTidWrite)], 50 * 12);
  EXPECT_EQ(calm.marks[Raw(rvt::Mark::kTidResourceRnr)], 0);

  const Outcome hurried = RunWith(ManyWriters("1us"));
  EXPECT_GT(hurried.marks[Raw(rvt::Mark::kTidWrite)], 0);
  EXPECT_LT(hurried.marks[Raw(rvt::Mark::kTidWrite)], 50 * 12);  // the rest went as plain RC
  EXPECT_EQ(hurried.marks[Raw(rvt::Mark::kTidResourceRnr)], 0);

  for (int seed = 1; seed <= 20; ++seed) {
    const Outcome outcome = RunWith("seed = " + std::to_string(seed) + "\n" +
                                    ManyWriters(seed <= 10 ? "100ms" : "1us") +
                                    "[faults]\nloss = '1%'\ndup = '1%'\nreorder = '1%'");
    EXPECT_TRUE(outcome.all_succeeded()) << seed;
  }
}

// Each of these once broke an invariant.
TEST(Simulate, RegressionsStayFixed) {
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator("sim/tests/regressions")) {
    const Outcome outcome = Simulate(Open(file.path()));
    EXPECT_FALSE(outcome.violation) << file << "\n" << Describe(outcome);
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace softrvt::sim
