#include "net/virtual/network.h"

#include <gtest/gtest.h>

namespace softrvt::net {
namespace {

using namespace std::chrono_literals;

class NetworkTest : public testing::Test, public NetworkListener {
 protected:
  NetworkTest() {
    network_.AddListener(*this);
    network_.AddHost(Address(0), {});
    network_.AddHost(Address(1), {});
  }

  static rvt::IpAddress Address(HostIndex host) { return rvt::IpAddress::V4(192, 0, 2, host); }
  void OnLost(HostIndex, const rvt::OutgoingPacket&, Loss loss) override {
    losses_.push_back(loss);
  }

  // With its IP and UDP headers, a packet is 1000 bits.
  void Send(HostIndex from, HostIndex to, uint8_t number, rvt::Duration now = 0ns) {
    std::vector<uint8_t> bytes(97, number);
    rvt::OutgoingPacket packet{bytes, {{Address(from)}, {Address(to)}}, {.offset = number}};
    network_.Send(from, {&packet, 1}, rvt::Time(now));
  }

  std::vector<int> Arrived(HostIndex host, rvt::Duration now) {
    std::vector<int> numbers;
    for (const auto& packet : network_.Deliver(host, rvt::Time(now))) {
      numbers.push_back(packet.bytes[0]);
    }
    return numbers;
  }

  Network network_;
  std::vector<Loss> losses_;
};

TEST_F(NetworkTest, PacketsQueueForTheWireAndTheExcessIsLost) {
  network_.SetLink(0, 1, {.delay = 10ms, .bits_per_second = 1'000'000, .queue_bytes = 125});
  for (const int number : {1, 2, 3}) Send(0, 1, number);
  EXPECT_EQ(network_.NextDeadline(), rvt::Time(11ms));
  EXPECT_EQ(Arrived(1, 11ms), std::vector{1});
  EXPECT_EQ(Arrived(1, 12ms), std::vector{2});
  EXPECT_EQ(losses_, std::vector{Loss::kQueueFull});
  EXPECT_EQ(network_.NextDeadline(), rvt::kNever);
}

TEST_F(NetworkTest, JitterDelaysButKeepsTheOrder) {
  network_.SetLink(0, 1, {.delay = 0ns, .jitter = 1s});
  for (const int number : {1, 2, 3, 4, 5}) Send(0, 1, number);
  EXPECT_GT(network_.NextDeadline(), rvt::Time(1us));
  EXPECT_EQ(Arrived(1, 2s), (std::vector{1, 2, 3, 4, 5}));
}

TEST_F(NetworkTest, APartitionCutsOneDirectionForAWhile) {
  network_.AddPartition(0, 1, rvt::Time(0ms), rvt::Time(1ms));
  Send(0, 1, 1);
  Send(1, 0, 2);
  Send(0, 1, 3, 1ms);
  EXPECT_EQ(Arrived(0, 2ms), std::vector{2});
  EXPECT_EQ(Arrived(1, 2ms), std::vector{3});
  EXPECT_EQ(losses_, std::vector{Loss::kPartition});
}

TEST_F(NetworkTest, AnUnknownAddressLeadsBackToTheSender) {
  Send(1, 9, 1);
  EXPECT_EQ(Arrived(1, 1ms), std::vector{1});
}

}  // namespace
}  // namespace softrvt::net
