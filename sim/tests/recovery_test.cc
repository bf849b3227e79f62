// Whole runs that show how the protocol ends, or keeps its speed, when the network is at its worst.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "sim/report/recording.h"
#include "sim/report/report.h"
#include "sim/scenario/file.h"

namespace softrvt::sim {
namespace {

using namespace std::chrono_literals;
using rvt::Operation;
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
  scenario.hosts[0].tick = 20us;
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

class LastSuccess final : public Watcher, public rvt::Observer {
 public:
  void OnHost(const HostSpec&, rvt::Engine& engine) override {
    engine.Subscribe(*this, {rvt::Topic::kWork});
  }
  void OnRetired(const rvt::Completion& completion) override {
    if (completion.status == rvt::WcStatus::kSuccess) time = completion.time.time_since_epoch();
  }

  rvt::Duration time{0};
};

struct Stall {
  int clients;
  int qps_each;
  Operation operation;  // the clients WRITE to the server, or it READs from them
  uint8_t timeout;
  bool tid = true;
};

// All clients but the last fall silent in mid-transfer, and the last then starts its own.
Scenario StalledClients(const Stall& stall) {
  Scenario scenario{.hosts = {{.name = "server", .tid = {.enabled = stall.tid}}}};
  for (int client = 0; client <= stall.clients; ++client) {
    const bool healthy = client == stall.clients;
    const std::string host = "c" + std::to_string(client);
    scenario.hosts.push_back({.name = host});
    if (!healthy) scenario.partitions.push_back({.between = {host, "server"}, .at = 101us});
    for (int i = 0; i < (healthy ? 1 : stall.qps_each); ++i) {
      const std::string qp = host + "." + std::to_string(i);
      scenario.pairs.push_back(
          {.name = qp, .from = host, .to = "server", .timeout = stall.timeout});
      scenario.work.push_back({.qp = qp, .operation = Operation::kWrite});
      scenario.work.push_back(
          {.qp = qp,
           .side = stall.operation == Operation::kRead ? Side::kTo : Side::kFrom,
           .at = healthy ? 1ms : 100us,
           .operation = stall.operation,
           .count = 4,
           .sizes = {256 << 10}});
    }
  }
  return scenario;
}

TEST(StalledPeers, RC_99_CostAHealthyOneAbout100MsHoweverManyTheyAre) {
  using enum Operation;
  for (const Stall& stall :
       {Stall{1, 32, kWrite, 14}, Stall{4, 20, kWrite, 0}, Stall{150, 1, kWrite, 14},
        Stall{1, 64, kRead, 0}, Stall{80, 1, kRead, 14}, Stall{40, 1, kRead, 14, /*tid=*/false}}) {
    SCOPED_TRACE(testing::Message() << stall.clients << " clients, " << Name(stall.operation));
    LastSuccess last;
    const Outcome outcome = Simulate(StalledClients(stall), rvt::Mutant::kNone, &last);
    EXPECT_FALSE(outcome.violation) << Describe(outcome);
    EXPECT_EQ(outcome.succeeded, stall.clients * stall.qps_each + 1 + 4);
    EXPECT_LT(last.time / 1ms, 135);
  }
}

// The queue holds a quarter of a segment. bench/recovery has the figures for longer runs.
TEST(Congestion, TID_108_EveryTransferGetsThroughANarrowLinkWithFewResends) {
  for (const char* op : {"write", "read"}) {
    Scenario scenario = Transfer(op, "link = {rate = '10Gbit/s', queue = '64KiB'}");
    scenario.work.back().count = 32;
    const Outcome outcome = Simulate(scenario);
    EXPECT_TRUE(outcome.all_succeeded()) << op << "\n" << Describe(outcome);
    EXPECT_LE(outcome.retransmissions * 4, outcome.packets) << op;
  }
}

TEST(AdaptiveRecovery, RC_101_NoOperationWaitsForATimeoutUnderHeavyLoss) {
  for (const char* op : {"write", "read", "send", "write-with-imm"}) {
    const Outcome outcome = Simulate(Transfer(op, "recovery = 'adaptive'\nfaults.loss = '10%'"));
    EXPECT_TRUE(outcome.all_succeeded()) << op << "\n" << Describe(outcome);
    EXPECT_GT(outcome.marks[Raw(rvt::Mark::kProbe)], 0) << op;
    EXPECT_LT(outcome.time / 1ms, 67) << op;
  }
}

}  // namespace
}  // namespace softrvt::sim
