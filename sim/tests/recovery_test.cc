// Whole runs that show how the protocol ends, or keeps its speed, when the network is at its worst.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "sim/report/recording.h"
#include "sim/report/report.h"
#include "sim/scenario/file.h"

namespace softrvt::sim {
namespace {

using testing::HasSubstr;

// A first WRITE lets the ends negotiate TID RDMA, and `op` follows it.
Scenario Transfer(const std::string& op, const std::string& tables) {
  std::string error;
  const std::optional<Scenario> scenario =
      ParseScenario("version = 1\nwork = [{op = 'write'}, {op = '" + op +
                        "', size = '1MiB', at = '50us'}]\n" + tables,
                    "f.toml", error);
  EXPECT_TRUE(scenario) << error;
  return scenario.value();
}

std::string TraceOf(const Scenario& scenario) {
  trace::StringSink sink;
  const Outcome outcome = SimulateAndRecord(scenario, rvt::Mutant::kNone, &sink, nullptr);
  EXPECT_FALSE(outcome.violation) << Describe(outcome);
  return sink.text();
}

TEST(Retries, TID_65_RunOutWhicheverKindOfPacketIsAlwaysLost) {
  for (int kind = 0; kind < rvt::kPacketKinds; ++kind) {
    const std::string name = Name(static_cast<rvt::PacketKind>(kind));
    for (const char* op : {"write", "read"}) {
      const Outcome outcome = Simulate(Transfer(op, "faults.rules = 'drop every " + name + "'"));
      EXPECT_FALSE(outcome.violation) << op << " without " << name << "\n" << Describe(outcome);
    }
  }
}

TEST(Retries, TID_65_RunOutOnALinkThatLosesLargePackets) {
  EXPECT_THAT(TraceOf(Transfer("write", "link = {mtu = 1500}")),
              testing::AllOf(HasSubstr("RETRY_EXC_ERR"), HasSubstr("too large for the link")));
}

TEST(Retries, TID_09_RunOutIfThePeerNeverLearnsOurParameters) {
  Scenario scenario = Transfer("write", "faults.rules = 'drop every opfn-response'");
  // Only `b` asks, since `a` has answered before it could.
  scenario.hosts[0].tick = std::chrono::microseconds(20);
  const Outcome outcome = Simulate(scenario);
  EXPECT_FALSE(outcome.violation) << Describe(outcome);
  EXPECT_EQ(outcome.marks[Raw(rvt::Mark::kTidWrite)], 1);
  EXPECT_EQ(outcome.failed, 1);
}

// With no timer, only a refusal can end them.
TEST(PathMtu, TID_106_EndsThatDisagreeFailAsInPlainRcAndSayWhy) {
  for (const std::string mtus : {"mtu = 1024, peer_mtu = 4096", "peer_mtu = 1024"}) {
    const std::string qp = "qp = {timeout = 0, " + mtus + "}";
    EXPECT_THAT(TraceOf(Transfer("write", qp)),
                testing::AllOf(HasSubstr("REM_INV_REQ_ERR"), HasSubstr("same path_mtu")));
    EXPECT_THAT(TraceOf(Transfer("read", qp)),
                testing::AllOf(HasSubstr("LOC_LEN_ERR"), HasSubstr("same path_mtu")));
  }
}

}  // namespace
}  // namespace softrvt::sim
