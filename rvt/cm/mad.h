// The InfiniBand connection manager's messages. Each is one management datagram (MAD) to QP 1.
#pragma once

#include <bit>
#include <optional>
#include <variant>

#include "rvt/verbs.h"

namespace softrvt::rvt::cm {

using Mad = std::array<uint8_t, 256>;

// A communication ID: one side's name for a connection. 0 means "not known yet".
enum class Id : uint32_t {};

template <size_t kBytes>
using PrivateData = std::array<uint8_t, kBytes>;

inline constexpr uint8_t kDefaultAckTimeout = 14;

// A path MTU is coded as in ibv_mtu.
constexpr uint32_t MtuBytes(uint8_t code) { return 128U << code; }
constexpr uint8_t MtuCode(uint32_t bytes) { return std::countr_zero(bytes / 128); }

// What each side of a connection says about its QP.
struct QpOffer {
  Qpn qpn{};
  uint32_t starting_psn = 0;        // the first that this side expects to receive
  uint8_t responder_resources = 0;  // READs and atomics that it will serve at once
  uint8_t initiator_depth = 0;      // and that it will issue at once
  uint8_t rnr_retry = 0;            // for the other side's QP
  bool flow_control = false;
  bool srq = false;
  uint64_t guid = 0;
};

struct Request {  // REQ
  uint64_t service_id = 0;
  QpOffer qp;
  bool unreliable = false;  // UC rather than RC
  uint8_t mtu_code = MtuCode(4096);
  uint8_t ack_timeout = kDefaultAckTimeout;
  uint8_t retry_count = 7;
  IpAddress sender_gid;
  IpAddress receiver_gid;
  uint32_t flow_label = 0;
  uint8_t traffic_class = 0;
  PrivateData<92> private_data{};
};

struct Reply {  // REP
  QpOffer qp;
  PrivateData<196> private_data{};
};

enum class Subject : uint8_t { kRequest, kReply, kOther };  // the message being answered

struct Receipt {  // MRA: the message has arrived, and its answer will take a while
  Subject subject = Subject::kRequest;
  uint8_t service_timeout = 24;  // 4.096 µs times 2 to this power
};

enum class RejectReason : uint16_t {
  kTimeout = 4,
  kInvalidId = 6,
  kInvalidService = 8,
  kStale = 10,
  kConsumer = 28,
  kVendorOption = 35,
};

struct Rejection {  // REJ
  Subject subject = Subject::kOther;
  RejectReason reason = RejectReason::kConsumer;
  uint64_t guid = 0;  // with kTimeout: the sender's, by which Linux finds the connection
  PrivateData<148> private_data{};
};

struct ReadyToUse {};  // RTU

struct DisconnectRequest {  // DREQ
  Qpn receiver_qpn{};
};

struct DisconnectReply {};  // DREP

struct Lookup {  // SIDR_REQ: which UD QP provides this service?
  uint64_t service_id = 0;
  PrivateData<216> private_data{};
};

enum class LookupStatus : uint8_t { kFound, kUnsupported, kRejected };

struct LookupReply {  // SIDR_REP
  LookupStatus status = LookupStatus::kFound;
  uint64_t service_id = 0;
  Qpn qpn{};
  uint32_t qkey = 0;
  PrivateData<136> private_data{};
};

struct Probe {};  // a Get of ClassPortInfo, which changes nothing at its receiver

struct Message {
  using Body = std::variant<Request, Receipt, Rejection, Reply, ReadyToUse, DisconnectRequest,
                            DisconnectReply, Lookup, LookupReply, Probe>;

  uint64_t transaction = 0;
  Id sender{};    // not in a LookupReply
  Id receiver{};  // not in a Request or a Lookup
  Body body;
};

Mad Encode(const Message& message);
std::optional<Message> Decode(Bytes mad);  // empty for anything but the messages above
const char* Name(const Message& message);  // "REQ"

// How rdma_cm names a service, and the addresses that it puts at the start of the private data of
// a Request or a Lookup.
constexpr uint64_t ServiceId(uint16_t port_space, uint16_t port) {
  return uint64_t{port_space} << 16 | port;
}

struct IpHeader {
  static constexpr size_t kBytes = 36;

  Endpoint source;
  IpAddress destination;  // of the same IP version

  static std::optional<IpHeader> Load(Bytes private_data);
  void Store(MutableBytes private_data) const;
};

}  // namespace softrvt::rvt::cm
