// The packet parsers. Whatever parses must parse the same after it has been written again.
#include <vector>

#include "rvt/wire/icrc.h"
#include "tests/fuzz/fuzz.h"
#include "tid/wire.h"
#include "trace/capture.h"
#include "trace/writer.h"

namespace softrvt::fuzz {
namespace {

void CheckRoundTrip(const rvt::Packet& packet) {
  std::vector<uint8_t> bytes(64);
  bytes.resize(WriteHeader(packet.header, packet.payload.size(), bytes.data()));
  bytes.insert(bytes.end(), packet.payload.begin(), packet.payload.end());
  bytes.resize(bytes.size() + rvt::PadFor(packet.payload.size()) + rvt::kIcrcBytes);
  const auto again = rvt::ParsePacket(bytes);
  Check(
      again && again->header == packet.header && std::ranges::equal(again->payload, packet.payload),
      "a packet survives a round trip");
}

void CheckTidRoundTrip(const tid::Packet& packet) {
  tid::Header header = packet.header;
  header.placement.offset -= header.placement.offset % 64;  // we send only the coarse offset mode
  uint8_t bytes[tid::kHeaderBytes];
  WriteHeader(header, bytes);
  const auto again = tid::ParsePacket({BthOf(header), bytes});
  Check(again && again->header == header, "a TID header survives a round trip");
}

// Recorders see every datagram, before the engine has checked anything.
void Record(const rvt::IncomingPacket& packet) {
  trace::StringSink sink;
  const auto clock = [] { return rvt::Duration(); };
  trace::Writer(sink, clock, "host").OnPacketReceived(packet);
  trace::Writer(sink, clock, "host", trace::Detail::kRepeatable).OnPacketReceived(packet);
  trace::Capture(sink, clock).OnPacketReceived(packet);
}

void Parse(rvt::Bytes bytes) {
  const rvt::Endpoint endpoint{rvt::IpAddress::V4(127, 0, 0, 1), rvt::kRocePort};
  const rvt::Route route{endpoint, endpoint};
  Record({bytes, route});
  const auto packet = rvt::ParsePacket(bytes);
  if (!packet) return;
  Check(rvt::IcrcMatches(route, bytes) == (rvt::SolveIpId(route, bytes) == 0),
        "a matching ICRC solves to IP ID 0");
  CheckRoundTrip(*packet);
  if (const auto tid_packet = tid::ParsePacket(*packet)) CheckTidRoundTrip(*tid_packet);
  if (const auto parameters = tid::Parameters::Decode(packet->header.compare)) {
    Check(tid::Parameters::Decode(parameters->Encode()) == parameters,
          "an OPFN word survives a round trip");
  }
}

}  // namespace
}  // namespace softrvt::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  softrvt::fuzz::Parse({data, size});
  return 0;
}
