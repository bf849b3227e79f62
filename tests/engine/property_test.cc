// Seeded properties of the arithmetic that everything else stands on.
#include <gtest/gtest.h>
#include <isa-l/crc.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "rvt/wire/bytes.h"
#include "rvt/wire/crc32.h"
#include "rvt/wire/crc32_method.h"
#include "rvt/wire/icrc.h"
#include "rvt/wire/psn.h"
#include "tests/engine/pair.h"
#include "tid/wire.h"

namespace softrvt::rvt::testing {
namespace {

// RapidCheck takes its seed from here, so that a failure repeats.
const int kSeeded = setenv("RC_PARAMS", "seed=1 max_success=500", /*overwrite=*/0);

template <typename T>
T Between(T low, T high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<T>(low, high + 1));
}
uint32_t Bits(int count) { return Between<int64_t>(0, (int64_t{1} << count) - 1); }
uint64_t Word() { return uint64_t{Bits(32)} << 32 | Bits(32); }
bool Flag() { return Bits(1); }

std::vector<uint8_t> Frame(const Header& header, Bytes payload) {
  std::vector<uint8_t> bytes(kMaxPacketBytes);
  const size_t size = WriteHeader(header, payload.size(), bytes.data());
  std::copy(payload.begin(), payload.end(), &bytes[size]);
  bytes.resize(size + payload.size() + PadFor(payload.size()) + kIcrcBytes);
  return bytes;
}

Header AnyHeader() {
  Header header{.solicited = Flag(),
                .migration_request = Flag(),
                .fecn = Flag(),
                .becn = Flag(),
                .opfn = Flag(),
                .ack_request = Flag(),
                .pkey = static_cast<uint16_t>(Bits(16)),
                .destination = Qpn{Bits(24)},
                .psn = Bits(24)};
  do {
    header.opcode = static_cast<Opcode>(Bits(5));
  } while (header.info().family == Family::kUnknown);
  const OpcodeInfo& has = header.info();
  if (header.opcode == Opcode::kSendOnlyWithImmediate && Flag()) {
    header.transport = Transport::kUd;
    header.qkey = Bits(32);
    header.source = Qpn{Bits(24)};
  }
  if (has.reth || has.atomic_eth) header.reth = {Word(), Key{Bits(32)}, has.reth ? Bits(32) : 0};
  if (has.atomic_eth) header.swap_or_add = Word();
  if (has.atomic_eth) header.compare = Word();
  if (has.aeth) header.aeth = {static_cast<uint8_t>(Bits(8)), Bits(24)};
  if (has.atomic_ack_eth) header.original = Word();
  if (has.immediate || has.ieth) header.immediate = Bits(32);
  return header;
}

TEST(Property, RC_08_APsnIsRecoveredWithinHalfTheSpace) {
  EXPECT_TRUE(rc::check([] {
    const Psn reference(Between<int64_t>(-1, 3) * (1 << 24) + (Flag() ? Bits(24) : Between(-4, 4)));
    const int64_t half = 1 << 23;
    const int64_t distance = Flag() ? Between(-half, half - 1) : *rc::gen::element(-half, half - 1);
    RC_ASSERT(reference.Nearest((reference + distance).wire()) - reference == distance);
  }));
}

TEST(Property, TID_25_GenerationsCountOnAcrossTheSkippedOne) {
  EXPECT_TRUE(rc::check([] {
    const tid::Generation generation(Flag() ? Between(0xffffc, 0xffffe) : Between(0, 0xffffe));
    const tid::Generation next = generation.Next();
    RC_ASSERT(next.value() != 0xfffffU);
    RC_ASSERT(generation.IsBefore(next) && !next.IsBefore(generation) &&
              next.Previous() == generation);
    RC_ASSERT((tid::FlowPsn::JustBefore(next) + 1) == tid::FlowPsn(next, 0));
  }));
}

TEST(Property, RC_01_HeadersSurviveARoundTrip) {
  EXPECT_TRUE(rc::check([] {
    const Header header = AnyHeader();
    const std::vector<uint8_t> payload(Between(0, 70), 0xab);
    const std::vector<uint8_t> bytes = Frame(header, payload);
    const std::optional<Packet> packet = ParsePacket(bytes);
    RC_ASSERT(packet && packet->header == header && std::ranges::equal(packet->payload, payload));
  }));
}

TEST(Property, TID_17_TidHeadersSurviveARoundTrip) {
  EXPECT_TRUE(rc::check([] {
    // Parsing keeps the fields that the opcode has, so after one pass a header is a fixed point.
    std::vector<uint8_t> noise(tid::kHeaderBytes);
    for (uint8_t& byte : noise) byte = Bits(8);
    noise[1] |= 0x80;  // OM, which a sender always sets
    const Header bth{.transport = Transport::kVendor,
                     .opcode = static_cast<Opcode>(Bits(3)),
                     .ack_request = Flag(),
                     .destination = Qpn{Bits(24)},
                     .psn = Bits(31)};
    const tid::Header header = tid::ParsePacket({bth, noise})->header;
    tid::WriteHeader(header, noise.data());
    const std::vector<uint8_t> bytes = Frame(tid::BthOf(header), noise);
    RC_ASSERT(header.psn == bth.psn && tid::ParsePacket(*ParsePacket(bytes))->header == header);
  }));
}

constexpr CrcMethod kCrcMethods[] = {CrcMethod::kPortable, CrcMethod::kFold128, CrcMethod::kFold256,
                                     CrcMethod::kFold512};

TEST(Property, RC_02_TheFastCrcsAreThePlainOne) {
  EXPECT_TRUE(rc::check([] {
    std::vector<uint8_t> bytes(5000);
    uint32_t state = Bits(32);
    for (uint8_t& byte : bytes) byte = (state = state * 1664525 + 1013904223) >> 24;
    const Bytes part = Bytes(bytes).subspan(Bits(6), Flag() ? Between(0, 4200) : 128 * Bits(5));
    const uint32_t plain =
        crc32_gzip_refl_base(state, const_cast<uint8_t*>(part.data()), part.size());
    for (const CrcMethod method : kCrcMethods) {
      RC_ASSERT(Crc32(method, state, part) == plain);
      std::vector<uint8_t> copy(part.size());
      RC_ASSERT(CopyWithCrc32(method, state, part.data(), copy) == plain);
      RC_ASSERT(std::ranges::equal(copy, part));
    }
  }));
}

TEST(Property, RC_02_TheCrcOfTwoShortPiecesIsThePlainOne) {
  std::vector<uint8_t> bytes(400);
  std::iota(bytes.begin(), bytes.end(), 1);
  for (size_t size = 0; size <= 200; ++size) {
    const uint32_t state = size * 0x9e3779b9;
    const uint32_t plain = crc32_gzip_refl_base(state, &bytes[size], size);
    for (size_t cut = 0; cut <= size; ++cut) {
      const Bytes both = Bytes(bytes).subspan(size, size);
      const std::vector<uint8_t> first(both.begin(), both.begin() + cut);
      for (const CrcMethod method : kCrcMethods) {
        ASSERT_EQ(Crc32(method, state, first, both.subspan(cut)), plain)
            << size << " cut at " << cut;
      }
    }
  }
}

TEST(Property, RC_03_TheIcrcOfEverySizeIsThePlainCrcBehindMaskedHeaders) {
  const IpAddress v6 = {{0xfe, 0x80, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}};
  for (const IpAddress& address : {IpAddress::V4(127, 0, 0, 1), v6}) {
    const Route route{{address, 50000}, {address, 50001}};
    const std::vector<size_t> masked = address.is_v4() ? std::vector<size_t>{1, 8, 10, 11, 26, 27}
                                                       : std::vector<size_t>{1, 2, 3, 7, 46, 47};
    for (size_t size = kBthBytes + kIcrcBytes; size <= 4200; size += 4) {
      std::vector<uint8_t> packet(size), summed(8 + kMaxNetworkHeaderBytes, 0xff);
      std::iota(packet.begin(), packet.end(), static_cast<uint8_t>(size));
      const size_t bth = 8 + WriteNetworkHeaders(route, size, &summed[8]);
      summed.resize(bth);
      summed.insert(summed.end(), packet.begin(), packet.end() - kIcrcBytes);
      for (const size_t offset : masked) summed[8 + offset] = 0xff;
      if (!address.is_v4()) summed[8] |= 0x0f;
      summed[bth + 4] = 0xff;
      SealIcrc(route, packet);
      ASSERT_EQ(LoadLittle32(&packet[size - kIcrcBytes]),
                crc32_gzip_refl_base(0, summed.data(), summed.size()))
          << size;
    }
  }
}

TEST(Property, RC_06_AnyIpIdIsSolvedForAndNoFlippedBitPassesTheFullCheck) {
  EXPECT_TRUE(rc::check([] {
    const Route route{{IpAddress::V4(127, 0, 0, 1), 50000}, {IpAddress::V4(127, 0, 0, 2), 50001}};
    std::vector<uint8_t> bytes = Frame(AnyHeader(), std::vector<uint8_t>(Between(0, 4096), 7));
    SealIcrc(route, bytes);
    std::vector<uint8_t> damaged = bytes;
    damaged[Between<size_t>(5, bytes.size() - 1)] ^= 1 << Bits(3);
    RC_ASSERT(IcrcMatches(route, bytes) && !IcrcMatches(route, damaged));
    const uint16_t id = Bits(16);
    MoveIcrcToIpId(id, bytes);
    RC_ASSERT(SolveIpId(route, bytes).value_or(~id) == id);
  }));
}

TEST(Property, RC_31_RestartSgeResumesAtTheRightByte) {
  EXPECT_TRUE(rc::check([] {
    Pair pair({.memory_bytes = 8192, .mtu = 256});
    std::vector<Sge> sges(Between(1, 16));
    std::vector<uint8_t> message;
    for (Sge& sge : sges) {
      sge = pair.a.At(Between(0, 4096), Flag() ? Between(0, 500) : 256 * Bits(1));
      message.insert(message.end(), &pair.a.memory[sge.address],
                     &pair.a.memory[sge.address + sge.length]);
    }
    const uint32_t lost = Between<size_t>(0, message.size()) / 256 * 256;
    pair.lose = [&](const PacketTag& tag) { return tag.attempt == 0 && tag.offset == lost; };
    RC_ASSERT(pair.a.engine.PostSend(pair.Connect().a, {.operation = Operation::kWrite,
                                                        .signaled = true,
                                                        .sges = sges,
                                                        .rkey = pair.b.key}) == Status::kOk);
    pair.RunFor(std::chrono::seconds(1));
    RC_ASSERT(pair.a.Poll().size() == 1U);
    RC_ASSERT(std::equal(message.begin(), message.end(), pair.b.memory.begin()));
  }));
}

TEST(Vector, RC_04_TheIcrcOfAKnownPacket) {
  const Route route{{IpAddress::V4(192, 0, 2, 1), 49152}, {IpAddress::V4(192, 0, 2, 2), 4791}};
  std::vector<uint8_t> bytes{0x04, 0x30, 0xff, 0xff, 0, 0, 0, 0x11, 0x80, 0,
                             0,    1,    0x61, 0,    0, 0, 0, 0,    0,    0};
  auto icrc = [&] { return std::vector<uint8_t>(bytes.end() - 4, bytes.end()); };
  SealIcrc(route, bytes);
  EXPECT_EQ(icrc(), (std::vector<uint8_t>{0x5d, 0xa6, 0x8a, 0x62}));
  MoveIcrcToIpId(1, bytes);
  EXPECT_EQ(icrc(), (std::vector<uint8_t>{0xf4, 0xad, 0x03, 0x2c}));
}

TEST(Vector, RC_42_ACreditCodeIsTheLargestThatPromisesNoMoreThanThereAre) {
  uint8_t code = 0;
  for (uint64_t receives = 0; receives <= 70'000; ++receives) {
    if (code < 30 && CreditsOf(code + 1) <= receives) ++code;
    ASSERT_EQ(CreditCode(receives), code) << receives;
  }
  EXPECT_EQ(CreditCode(UINT64_MAX), 30);
}

TEST(Vector, TID_03_TheOpfnWordOfHfi1) {
  const tid::Parameters hfi1{.segment_pages = 64, .timeout = 14, .max_read = 6, .max_write = 4};
  EXPECT_EQ(hfi1.Encode(), 0x008007EE00201841U);
  EXPECT_EQ(tid::Parameters::Decode(0x008007EE00201841), hfi1);
}

}  // namespace
}  // namespace softrvt::rvt::testing
