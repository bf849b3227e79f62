#include "rvt/cm/mad.h"

#include <algorithm>

#include "rvt/wire/bytes.h"
#include "rvt/wire/header.h"

namespace softrvt::rvt::cm {
namespace {

constexpr size_t kMadHeaderBytes = 24;
constexpr uint32_t kSendHeader = 0x01'07'02'03;  // base version, class, class version, method
constexpr uint32_t kGetHeader = 0x01'07'02'01;

// What Linux advertises: it answers within 4.3 s, and repeats a message 15 times.
constexpr uint8_t kResponseTimeout = 20;
constexpr uint8_t kMaxRetries = 15;

struct Kind {
  const char* name;
  uint16_t attribute;
  uint32_t header = kSendHeader;
};
// In the order of Message::Body.
constexpr std::array<Kind, std::variant_size_v<Message::Body>> kKinds = {{
    {"REQ", 0x10},
    {"MRA", 0x11},
    {"REJ", 0x12},
    {"REP", 0x13},
    {"RTU", 0x14},
    {"DREQ", 0x15},
    {"DREP", 0x16},
    {"SIDR_REQ", 0x17},
    {"SIDR_REP", 0x18},
    {"PROBE", 0x01, kGetHeader},
}};

// Copies fields into or out of the data of a MAD, so that each layout is written down once.
// A field is placed as in the specification: by byte, by bit from the top, and by width.
class Fields {
 public:
  enum Direction { kStore, kLoad };
  Fields(Mad& mad, Direction direction) : data_(&mad[kMadHeaderBytes]), direction_(direction) {}

  template <typename Value>
  void Bits(Value& value, size_t byte, int bit, int width) {
    const int shift = 64 - bit - width;
    const uint64_t mask = ~uint64_t{0} >> (64 - width);
    const uint64_t word = Load64(data_ + byte);
    if (direction_ == kLoad) {
      value = static_cast<Value>(word >> shift & mask);
    } else {
      Store64(data_ + byte, word | (static_cast<uint64_t>(value) & mask) << shift);
    }
  }
  template <typename Value>
  void Whole(Value& value, size_t byte) {
    Bits(value, byte, 0, 8 * sizeof value);
  }
  template <size_t kBytes>
  void Whole(std::array<uint8_t, kBytes>& bytes, size_t byte) {
    if (direction_ == kLoad) {
      std::copy_n(data_ + byte, kBytes, bytes.data());
    } else {
      std::copy_n(bytes.data(), kBytes, data_ + byte);
    }
  }
  // Sent, and ignored on receipt.
  void Fixed(uint64_t value, size_t byte, int bit, int width) { Bits(value, byte, bit, width); }

 private:
  uint8_t* data_;
  Direction direction_;
};

void LayOutIds(Fields& fields, Message& message) {
  fields.Whole(message.sender, 0);
  fields.Whole(message.receiver, 4);
}

void LayOut(Fields& fields, Message& message, Request& request) {
  fields.Whole(message.sender, 0);
  fields.Whole(request.service_id, 8);
  fields.Whole(request.qp.guid, 16);
  fields.Bits(request.qp.qpn, 32, 0, 24);
  fields.Whole(request.qp.responder_resources, 35);
  fields.Whole(request.qp.initiator_depth, 39);
  fields.Fixed(kResponseTimeout, 43, 0, 5);
  fields.Bits(request.unreliable, 43, 5, 2);
  fields.Bits(request.qp.flow_control, 43, 7, 1);
  fields.Bits(request.qp.starting_psn, 44, 0, 24);
  fields.Fixed(kResponseTimeout, 47, 0, 5);
  fields.Bits(request.retry_count, 47, 5, 3);
  fields.Fixed(kDefaultPkey, 48, 0, 16);
  fields.Bits(request.mtu_code, 50, 0, 4);
  fields.Bits(request.qp.rnr_retry, 50, 5, 3);
  fields.Fixed(kMaxRetries, 51, 0, 4);
  fields.Bits(request.qp.srq, 51, 4, 1);
  fields.Fixed(0xffff'ffff, 52, 0, 32);  // two permissive LIDs
  fields.Whole(request.sender_gid.bytes, 56);
  fields.Whole(request.receiver_gid.bytes, 72);
  fields.Bits(request.flow_label, 88, 0, 20);
  fields.Whole(request.traffic_class, 92);
  fields.Fixed(64, 93, 0, 8);  // hop limit
  fields.Bits(request.ack_timeout, 95, 0, 5);
  fields.Whole(request.private_data, 140);
}

void LayOut(Fields& fields, Message& message, Receipt& receipt) {
  LayOutIds(fields, message);
  fields.Bits(receipt.subject, 8, 0, 2);
  fields.Bits(receipt.service_timeout, 9, 0, 5);
}

void LayOut(Fields& fields, Message& message, Rejection& rejection) {
  LayOutIds(fields, message);
  fields.Bits(rejection.subject, 8, 0, 2);
  fields.Whole(rejection.reason, 10);
  if (rejection.reason == RejectReason::kTimeout) {
    fields.Fixed(sizeof rejection.guid, 9, 0, 7);
    fields.Whole(rejection.guid, 12);
  }
  fields.Whole(rejection.private_data, 84);
}

void LayOut(Fields& fields, Message& message, Reply& reply) {
  LayOutIds(fields, message);
  fields.Bits(reply.qp.qpn, 12, 0, 24);
  fields.Bits(reply.qp.starting_psn, 20, 0, 24);
  fields.Whole(reply.qp.responder_resources, 24);
  fields.Whole(reply.qp.initiator_depth, 25);
  fields.Fixed(15, 26, 0, 5);  // target ACK delay
  fields.Bits(reply.qp.flow_control, 26, 7, 1);
  fields.Bits(reply.qp.rnr_retry, 27, 0, 3);
  fields.Bits(reply.qp.srq, 27, 3, 1);
  fields.Whole(reply.qp.guid, 28);
  fields.Whole(reply.private_data, 36);
}

void LayOut(Fields& fields, Message& message, ReadyToUse&) { LayOutIds(fields, message); }

void LayOut(Fields& fields, Message& message, DisconnectRequest& request) {
  LayOutIds(fields, message);
  fields.Bits(request.receiver_qpn, 8, 0, 24);
}

void LayOut(Fields& fields, Message& message, DisconnectReply&) { LayOutIds(fields, message); }

void LayOut(Fields& fields, Message& message, Lookup& lookup) {
  fields.Whole(message.sender, 0);
  fields.Fixed(kDefaultPkey, 4, 0, 16);
  fields.Whole(lookup.service_id, 8);
  fields.Whole(lookup.private_data, 16);
}

void LayOut(Fields& fields, Message& message, LookupReply& reply) {
  fields.Whole(message.receiver, 0);
  fields.Whole(reply.status, 4);
  fields.Bits(reply.qpn, 8, 0, 24);
  fields.Whole(reply.service_id, 12);
  fields.Whole(reply.qkey, 20);
  fields.Whole(reply.private_data, 96);
}

void LayOut(Fields&, Message&, Probe&) {}

void Transfer(Mad& mad, Fields::Direction direction, Message& message) {
  Fields fields(mad, direction);
  std::visit([&](auto& body) { LayOut(fields, message, body); }, message.body);
}

template <size_t... kIndex>
Message::Body EmptyBody(size_t index, std::index_sequence<kIndex...>) {
  Message::Body body;
  ((index == kIndex ? void(body.emplace<kIndex>()) : void()), ...);
  return body;
}

// An IPv4 address fills the last four bytes of its field, after zeros.
IpAddress LoadAddress(const uint8_t* from, bool v4) {
  if (v4) return IpAddress::V4(from[12], from[13], from[14], from[15]);
  return {LoadNative<decltype(IpAddress::bytes)>(from)};
}

void StoreAddress(uint8_t* to, const IpAddress& address) {
  StoreNative(to, address.bytes);
  if (address.is_v4()) Store16(to + 10, 0);
}

}  // namespace

Mad Encode(const Message& message) {
  const Kind& kind = kKinds[message.body.index()];
  Mad mad{};
  Store32(&mad[0], kind.header);
  Store64(&mad[8], message.transaction);
  Store16(&mad[16], kind.attribute);
  Message copy = message;
  Transfer(mad, Fields::kStore, copy);
  return mad;
}

std::optional<Message> Decode(Bytes bytes) {
  if (bytes.size() != sizeof(Mad)) return std::nullopt;
  Mad mad = LoadNative<Mad>(bytes.data());
  const auto kind = std::ranges::find(kKinds, Load16(&mad[16]), &Kind::attribute);
  if (kind == kKinds.end() || kind->header != Load32(&mad[0])) return std::nullopt;
  Message message{
      .transaction = Load64(&mad[8]),
      .body = EmptyBody(kind - kKinds.begin(), std::make_index_sequence<kKinds.size()>())};
  Transfer(mad, Fields::kLoad, message);
  const auto* request = std::get_if<Request>(&message.body);
  if (request && (request->mtu_code < 1 || request->mtu_code > 5)) return std::nullopt;
  return message;
}

const char* Name(const Message& message) { return kKinds[message.body.index()].name; }

std::optional<IpHeader> IpHeader::Load(Bytes data) {
  if (data.size() < kBytes || data[0] != 0) return std::nullopt;
  const int version = data[1] >> 4;
  if (version != 4 && version != 6) return std::nullopt;
  return IpHeader{{LoadAddress(&data[4], version == 4), Load16(&data[2])},
                  LoadAddress(&data[20], version == 4)};
}

void IpHeader::Store(MutableBytes data) const {
  data[0] = 0;
  data[1] = destination.is_v4() ? 0x40 : 0x60;
  Store16(&data[2], source.port);
  StoreAddress(&data[4], source.ip);
  StoreAddress(&data[20], destination);
}

}  // namespace softrvt::rvt::cm
