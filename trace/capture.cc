#include "trace/capture.h"

#include <algorithm>

#include "rvt/wire/bytes.h"
#include "rvt/wire/icrc.h"
#include "trace/merge.h"

namespace softrvt::trace {
namespace {

constexpr uint64_t kNanosecondsPerSecond = 1'000'000'000;
constexpr size_t kLargestPayload = 65507;

struct FileHeader {
  uint32_t magic = 0xa1b23c4d;  // nanosecond timestamps, in this machine's byte order
  uint16_t major_version = 2;
  uint16_t minor_version = 4;
  uint32_t reserved[2] = {};
  uint32_t snap_length = 1 << 18;
  uint32_t link_type = 1;  // Ethernet
};

struct RecordHeader {
  uint32_t seconds = 0;
  uint32_t nanoseconds = 0;
  uint32_t captured_bytes = 0;
  uint32_t original_bytes = 0;
};

// A MAC address is 02, a flag, the low 16 bits of the IP address, and the UDP port. That keeps the
// real destination port, which the canonical header hides. The flag marks a packet's source when it
// was recorded on arrival.
constexpr size_t kMacBytes = 6, kEthernetBytes = 14;
constexpr size_t kArrivalFlagOffset = sizeof(RecordHeader) + kMacBytes + 1;

void WriteMac(const rvt::Endpoint& endpoint, bool flag, uint8_t* to) {
  to[0] = 2;
  to[1] = flag;
  std::copy_n(endpoint.ip.bytes.end() - 2, 2, to + 2);
  rvt::Store16(to + 4, endpoint.port);
}

void WriteFileHeader(Sink& sink) {
  const FileHeader header;
  sink.Append({reinterpret_cast<const char*>(&header), sizeof header}, {});
}

std::optional<TimedRecord> FirstRecord(std::string_view rest) {
  RecordHeader header;
  if (rest.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, rest.data(), sizeof header);
  constexpr size_t kSmallestFrame = kEthernetBytes + 20 + 8;
  const size_t bytes = sizeof header + header.captured_bytes;
  if (header.captured_bytes < kSmallestFrame || bytes > rest.size()) return std::nullopt;
  return TimedRecord{header.seconds * kNanosecondsPerSecond + header.nanoseconds,
                     rest.substr(0, bytes)};
}

// The bytes of a record's source IP address and port.
std::string SenderOf(std::string_view record) {
  const std::string_view frame = record.substr(sizeof(RecordHeader));
  const std::string_view ip = frame.substr(kEthernetBytes);
  return std::string(ip[0] >> 4 == 4 ? ip.substr(12, 4) : ip.substr(8, 16))
      .append(frame.substr(kMacBytes + 4, 2));
}

}  // namespace

Capture::Capture(Sink& sink, Clock clock) : sink_(sink), clock_(std::move(clock)) {
  WriteFileHeader(sink_);
}

void Capture::OnPacketSent(const rvt::OutgoingPacket& packet) {
  senders_.insert(packet.route.source);
  Record(packet.route, packet.bytes, /*received=*/false);
}

void Capture::OnPacketReceived(const rvt::IncomingPacket& packet) {
  if (senders_.contains(packet.route.source)) return;
  Record(packet.route, packet.bytes.first(std::min(packet.bytes.size(), kLargestPayload)),
         /*received=*/true);
}

void Capture::Record(const rvt::Route& route, rvt::Bytes packet, bool received) {
  uint8_t head[sizeof(RecordHeader) + kEthernetBytes + rvt::kMaxNetworkHeaderBytes];
  uint8_t* frame = head + sizeof(RecordHeader);
  WriteMac(route.destination, false, frame);
  WriteMac(route.source, received, frame + kMacBytes);
  rvt::Store16(frame + 2 * kMacBytes, route.destination.ip.is_v4() ? 0x0800 : 0x86dd);
  const size_t framing =
      kEthernetBytes + rvt::WriteNetworkHeaders(route, packet.size(), frame + kEthernetBytes);
  const uint64_t now = clock_().count();
  const uint32_t frame_bytes = framing + packet.size();
  rvt::StoreNative(head, RecordHeader{static_cast<uint32_t>(now / kNanosecondsPerSecond),
                                      static_cast<uint32_t>(now % kNanosecondsPerSecond),
                                      frame_bytes, frame_bytes});
  sink_.Append(AsText({head, sizeof(RecordHeader) + framing}), AsText(packet));
}

void MergeCaptures(const std::vector<std::string_view>& captures, Sink& merged) {
  std::vector<std::string_view> parts;
  for (const std::string_view capture : captures) {
    parts.push_back(capture.substr(std::min(capture.size(), sizeof(FileHeader))));
  }
  std::set<std::string> senders;
  WriteFileHeader(merged);
  // A packet is recorded by its sender first, so `senders` is complete in time.
  MergeByTime(parts, FirstRecord, [&](std::string_view record) {
    if (record[kArrivalFlagOffset] == 0) {
      senders.insert(SenderOf(record));
    } else if (senders.contains(SenderOf(record))) {
      return;
    }
    merged.Append(record, {});
  });
}

}  // namespace softrvt::trace
