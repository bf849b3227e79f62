// Two real devices in one process, with no socket, thread or clock.
#include "provider/device/device.h"

#include <gtest/gtest.h>

#include <cstring>
#include <deque>
#include <map>
#include <numeric>

#include "net/fault/random.h"

namespace softrvt::provider {
namespace {

// Time passes only when a poll finds nothing to do.
class FakeScheduler final : public Scheduler {
 public:
  rvt::Time Now() override { return clock_; }
  uint64_t Random() override { return random_.Next(); }
  int Serve() override { return 0; }
  int Watch(int, Trigger, std::function<void()>) override { return 0; }
  void AfterPoll(Poll outcome, Lock&) override {
    if (outcome == Poll::kIdle && NextDeadline() != rvt::kNever) clock_ = NextDeadline();
  }

 private:
  rvt::Time clock_;
  net::Random random_{1};
};

struct Datagram {
  std::vector<uint8_t> bytes;
  rvt::Route route;
};
using Wire = std::map<rvt::IpAddress, std::deque<Datagram>>;

class FakeLink final : public Link {
 public:
  FakeLink(Wire& wire, const rvt::IpAddress& address) : wire_(wire), address_(address) {}

  int OpenPort(uint16_t) override { return ++last_port_; }
  void ClosePort(uint16_t) override {}
  void Send(std::span<const rvt::OutgoingPacket> packets) override {
    for (const auto& [bytes, route, tag] : packets) {
      wire_[route.destination.ip].push_back({{bytes.begin(), bytes.end()}, route});
    }
  }
  bool Receive(PacketSink& sink) override {
    const std::deque<Datagram> arrived = std::exchange(wire_[address_], {});
    for (const auto& [bytes, route] : arrived) {
      const rvt::IncomingPacket packet = {bytes, route};
      sink.OnPackets({&packet, 1});
    }
    return !arrived.empty();
  }
  int descriptor() const override { return -1; }
  LinkCapabilities capabilities() const override {
    return {.max_packet_bytes = rvt::kMaxPacketBytes, .receive_buffer_bytes = 16 << 20};
  }

 private:
  Wire& wire_;
  rvt::IpAddress address_;
  uint16_t last_port_ = 40000;
};

class PlainMemory final : public rvt::UserMemory {
  bool ReadMemory(rvt::MrId, uint64_t address, rvt::MutableBytes into) override {
    return std::memcpy(into.data(), reinterpret_cast<void*>(address), into.size());
  }
  bool WriteMemory(rvt::MrId, uint64_t address, rvt::Bytes from) override {
    return std::memcpy(reinterpret_cast<void*>(address), from.data(), from.size());
  }
  std::optional<uint64_t> UpdateWord(rvt::MrId, uint64_t, rvt::Operation, uint64_t,
                                     uint64_t) override {
    return std::nullopt;
  }
};

class TwoDevices : public testing::Test, protected net::FaultListener {
 protected:
  static constexpr uint32_t kBytes = 4 << 20;

  struct End {
    std::unique_ptr<Device> device;
    std::vector<uint8_t> buffer = std::vector<uint8_t>(kBytes);
    rvt::Cq* cq = nullptr;
    rvt::Qp* qp = nullptr;
    rvt::Qpn qpn{};
    rvt::Key key{};

    uint64_t address() const { return reinterpret_cast<uint64_t>(buffer.data()); }
  };

  void Connect(rvt::QpType type, double loss) {
    for (const uint8_t index : {0, 1}) Open(index, type, loss);
    for (const size_t index : {0, 1}) {
      const End &own = ends[index], &peer = ends[1 - index];
      rvt::QpAttributes path;
      path.access = rvt::kRemoteWrite;
      path.mtu = 4096;
      path.timeout = 14;
      path.retry_count = 7;
      path.max_rd_atomic = path.max_dest_rd_atomic = 4;
      path.destination_qpn = peer.qpn;
      path.route = own.device->RouteOf(own.device->PathTo(peer.device->addressing().own()), own.qpn,
                                       peer.qpn);
      for (const auto state : {rvt::QpState::kInit, rvt::QpState::kRtr, rvt::QpState::kRts}) {
        path.state = state;
        ASSERT_EQ(own.device->engine().ModifyQp(*own.qp, path), rvt::Status::kOk);
      }
    }
  }

  void PostWrite() {
    std::iota(ends[0].buffer.begin(), ends[0].buffer.end(), 1);
    Device& device = *ends[0].device;
    const Device::Lock lock(device);
    const rvt::Sge all = {ends[0].address(), kBytes, ends[0].key};
    rvt::SendRequest write = {.operation = rvt::Operation::kWrite, .signaled = true};
    write.sges = {&all, 1};
    write.remote_address = ends[1].address();
    write.rkey = ends[1].key;
    ASSERT_EQ(device.engine().PostSend(*ends[0].qp, write), rvt::Status::kOk);
    device.SendPosted(1);
  }

  std::optional<rvt::WcStatus> AwaitCompletion() {
    rvt::Completion completion;
    for (int polls = 0; polls < 100'000; ++polls) {
      if (ends[0].device->Poll(*ends[0].cq, {&completion, 1}) == 1) return completion.status;
    }
    return std::nullopt;
  }

  void OnFault(const rvt::OutgoingPacket&, const net::Fault& fault) override {
    lost += fault.action == net::Action::kDrop;
  }

  Wire wire;
  PlainMemory memory;
  FakeScheduler scheduler;
  End ends[2];
  int lost = 0;

 private:
  void Open(uint8_t index, rvt::QpType type, double loss) {
    const Device::Config config = {
        .index = index,
        .addressing = {.own = topology::AddressOf({.device = index}), .siblings = 2},
        .faults = {.direction = index, .loss = loss}};
    End& end = ends[index];
    end.device = std::make_unique<Device>(
        config, scheduler, std::make_unique<FakeLink>(wire, config.addressing.own), memory);
    end.device->SetFaultListener(this);
    rvt::Engine& engine = end.device->engine();
    end.cq = engine.CreateCq(4);
    end.key = engine.RegisterMemory({.address = end.address(),
                                     .length = kBytes,
                                     .iova = end.address(),
                                     .access = rvt::kLocalWrite | rvt::kRemoteWrite});
    ASSERT_EQ(end.device->AllocateQpn(end.qpn), 0);
    rvt::QpInit init = {.type = type, .send_cq = end.cq, .receive_cq = end.cq};
    init.qpn = end.qpn;
    init.max_send_wr = init.max_send_sge = 1;
    end.qp = engine.CreateQp(init);
  }
};

TEST_F(TwoDevices, AWriteCrossesUnderLossWhileOnlyItsSourcePolls) {
  Connect(rvt::QpType::kRc, 0.02);
  PostWrite();
  EXPECT_EQ(AwaitCompletion(), rvt::WcStatus::kSuccess);
  EXPECT_TRUE(ends[1].buffer == ends[0].buffer);
  EXPECT_GT(lost, 10);
}

TEST_F(TwoDevices, ALargeUcPostSendsABoundedPartAndLeavesTheRestToTheScheduler) {
  Connect(rvt::QpType::kUc, 0);
  PostWrite();
  EXPECT_LE(wire[ends[1].device->addressing().own()].size(), kBytes / 4096 / 4);
  EXPECT_EQ(scheduler.NextDeadline(), scheduler.Now());
  EXPECT_EQ(AwaitCompletion(), rvt::WcStatus::kSuccess);
  while (scheduler.PumpAll()) continue;
  EXPECT_TRUE(ends[1].buffer == ends[0].buffer);
}

TEST_F(TwoDevices, ReleasingTheLockSendsNothing) {
  Connect(rvt::QpType::kUc, 0);
  PostWrite();
  wire.clear();
  {
    const Device::Lock lock(*ends[0].device);
  }
  EXPECT_TRUE(wire.empty());
}

}  // namespace
}  // namespace softrvt::provider
