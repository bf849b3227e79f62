#include "provider/device/port_counters.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace softrvt::provider {
namespace {

using enum topology::Tally;

constexpr size_t kWordBytes = 4;  // the unit of port_xmit_data, and every packet is a multiple

}  // namespace

PortCounters::PortCounters(const std::string& tallies_file) {
  const int fd = open(tallies_file.c_str(), O_RDWR | O_CLOEXEC);
  if (fd < 0) return;
  void* const memory =
      lseek(fd, 0, SEEK_END) == sizeof *tallies_
          ? mmap(nullptr, sizeof *tallies_, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
          : MAP_FAILED;
  close(fd);
  if (memory == MAP_FAILED) return;
  tallies_ = static_cast<topology::Tallies*>(memory);
  lane_ = &tallies_->lanes[getpid() % topology::Tallies::kLanes];
}

PortCounters::~PortCounters() {
  if (tallies_) munmap(tallies_, sizeof *tallies_);
}

uint32_t PortCounters::NextNumber(topology::Listed kind) {
  return tallies_ ? ++tallies_->last_number[rvt::Raw(kind)] : 0;
}

void PortCounters::OnSent(std::span<const rvt::OutgoingPacket> packets) {
  using enum rvt::PacketKind;
  uint64_t bytes = 0, multicast = 0, sends = 0;
  for (const rvt::OutgoingPacket& packet : packets) {
    const rvt::PacketTag& tag = packet.tag;
    bytes += packet.bytes.size();
    if (tag.kind == kSend) {
      sends += tag.last && !tag.retransmission;
      multicast += packet.route.destination.ip.is_multicast();
    } else if (tag.kind == kNak || tag.kind == kRnrNak || tag.kind == kTidNak) {
      OnNak(packet);
    }
  }
  Add(kUnicastSent, packets.size() - multicast);
  Add(kMulticastSent, multicast);
  Add(kWordsSent, bytes / kWordBytes);
  Add(kSends, sends);
}

void PortCounters::OnNak(const rvt::OutgoingPacket& packet) {
  constexpr size_t kSyndromeOffset = 12;
  constexpr uint8_t kSequenceError = 0x60, kAccessError = 0x62;
  if (packet.tag.kind == rvt::PacketKind::kRnrNak) return Add(kRnrNaksSent);
  if (packet.tag.kind == rvt::PacketKind::kTidNak) return Add(kSequenceNaksSent);
  Add(kSequenceNaksSent, packet.bytes[kSyndromeOffset] == kSequenceError);
  Add(kAccessNaksSent, packet.bytes[kSyndromeOffset] == kAccessError);
}

// A batch is all unicast, or one multicast packet.
void PortCounters::OnReceived(std::span<const rvt::IncomingPacket> packets) {
  if (packets.empty()) return;
  uint64_t bytes = 0;
  for (const rvt::IncomingPacket& packet : packets) bytes += packet.bytes.size();
  const bool multicast = packets.front().route.destination.ip.is_multicast();
  Add(multicast ? kMulticastReceived : kUnicastReceived, packets.size());
  Add(kWordsReceived, bytes / kWordBytes);
}

void PortCounters::OnServed(const rvt::Served& so_far) {
  Add(kSendsServed, so_far.sends - served_.sends);
  Add(kWritesServed, so_far.writes - served_.writes);
  Add(kReadsServed, so_far.reads - served_.reads);
  Add(kAtomicsServed, so_far.atomics - served_.atomics);
  served_ = so_far;
}

void PortCounters::OnMark(rvt::Qpn, rvt::Mark mark) {
  switch (mark) {
    case rvt::Mark::kAckTimeout:
      return Add(kAckTimeouts);
    case rvt::Mark::kSequenceNakRetry:
    case rvt::Mark::kTidNakRestart:
      return Add(kSequenceNaksReceived);
    case rvt::Mark::kImplicitNakRetry:
      return Add(kImplicitNaks);
    case rvt::Mark::kRnrRetriesExhausted:
      Add(kRnrRetriesExhausted);
      [[fallthrough]];
    case rvt::Mark::kRnrWait:
      return Add(kRnrNaksReceived);
    case rvt::Mark::kRetriesExhausted:
      return Add(kRetriesExhausted);
    case rvt::Mark::kDuplicateData:
    case rvt::Mark::kReadReplayed:
    case rvt::Mark::kAtomicReplayed:
      return Add(kDuplicates);
    default:
      return;
  }
}

void PortCounters::OnDropError(const rvt::IncomingPacket& packet, rvt::DropCause cause) {
  using enum rvt::DropCause;
  constexpr int kUdTransport = 3;  // in the opcode's top bits
  Add(kDamaged, cause == kMalformed);
  Add(kBadIcrcs, cause == kBadIcrc);
  Add(kBadPkeys, cause == kBadPkey);
  Add(kDatagramsWithoutReceive, cause == kUndeliverable && packet.bytes[0] >> 5 == kUdTransport);
}

void PortCounters::OnCompletionError(const rvt::Completion& completion) {
  using enum rvt::WcStatus;
  const rvt::WcStatus status = completion.status;
  const bool receive = completion.operation >= rvt::Operation::kReceive;
  Add(receive ? kReceivesFailed : kSendsFailed);
  Add(receive ? kReceivesFlushed : kSendsFlushed, status == kFlushed);
  Add(kReceivesTooShort, receive && status == kLocalLength);
  Add(kSendsDenied, status == kRemoteAccess);
  Add(kSendsInvalid, status == kRemoteInvalidRequest);
}

}  // namespace softrvt::provider
