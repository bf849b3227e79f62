// Work requests, completions and attributes: verbs without libibverbs.
#pragma once

#include <optional>

#include "rvt/types.h"

namespace softrvt::rvt {

// The result of a verb. Every refusal is also explained by a Problem event.
enum class [[nodiscard]] Status : uint8_t { kOk, kInvalid, kFull, kBusy };  // EINVAL, ENOMEM, EBUSY

inline constexpr uint32_t kMaxMessageBytes = 1U << 31;
inline constexpr uint8_t kMaxRdAtomic = 16;
inline constexpr uint32_t kGrhBytes = 40;

// Access rights, with the values that verbs gives them.
using Access = uint32_t;
inline constexpr Access kLocalWrite = 1, kRemoteWrite = 2, kRemoteRead = 4, kRemoteAtomic = 8,
                        kBindWindow = 16, kZeroBased = 32;

enum class Backing : uint8_t {
  kPinned,    // the pages that were there when it was registered
  kOnDemand,  // whatever is at its addresses when they are used
  kDevice,    // the driver's own memory
  kNull,      // none: it reads as zeros, swallows writes, and has no rkey
};

struct MrAttributes {
  Pd pd{};
  uint64_t address = 0;  // where Host finds the first byte
  uint64_t length = 0;
  uint64_t iova = 0;  // what SGEs and peers call the first byte
  Access access = 0;
  Backing backing = Backing::kPinned;
};

enum class WindowType : uint8_t { k1 = 1, k2 = 2 };

struct Sge {
  uint64_t address = 0;
  uint32_t length = 0;
  Key lkey{};
};

enum class Operation : uint8_t {
  kSend,
  kSendWithImmediate,
  kSendWithInvalidate,
  kWrite,
  kWriteWithImmediate,
  kRead,
  kCompareSwap,
  kFetchAdd,
  kAtomicWrite,  // stores `swap_or_add`; takes no SGE
  kLocalInvalidate,
  kBindWindow,
  kReceive,  // the last two appear only in completions and events
  kReceiveWriteWithImmediate,
};

struct WindowBinding {
  Key window{};   // any key with the window's index
  Key new_key{};  // only its tag is used
  Key region{};   // ignored when the length is 0, which unbinds a type 1 window
  uint64_t iova = 0;
  uint64_t length = 0;
  Access access = 0;
};

struct UdDestination {
  Route route;
  Qpn qpn{};
  uint32_t qkey = 0;   // with the top bit set, the QP's own is used
  bool global = true;  // false only on InfiniBand, for a path without a GRH
};

enum class WcStatus : uint8_t {  // with the values of ibv_wc_status
  kSuccess = 0,
  kLocalLength = 1,
  kLocalQpOperation = 2,
  kLocalProtection = 4,
  kFlushed = 5,
  kWindowBind = 6,
  kBadResponse = 7,
  kLocalAccess = 8,
  kRemoteInvalidRequest = 9,
  kRemoteAccess = 10,
  kRemoteOperation = 11,
  kRetryExceeded = 12,
  kRnrRetryExceeded = 13,
  kFatal = 19,
  kResponseTimeout = 20,
  kGeneral = 21,
};

struct SendRequest {
  uint64_t wr_id = 0;
  Operation operation = Operation::kSend;
  bool signaled = false;
  bool solicited = false;
  bool fenced = false;
  bool inline_data = false;  // the SGEs hold host addresses, read during the post; keys are ignored
  // An injected failure. The request takes no effect, and fails once those before it have finished.
  // With kRemoteAccess, one that shows an rkey on RC shows key 0, so the peer's QP fails as well.
  WcStatus fail_with = WcStatus::kSuccess;
  std::span<const Sge> sges;
  uint32_t immediate = 0;  // in host order; it is sent big-endian
  Key invalidate{};        // for kSendWithInvalidate and kLocalInvalidate
  uint64_t remote_address = 0;
  Key rkey{};
  Srqn remote_srq{};  // on an XRC QP
  uint64_t swap_or_add = 0;
  uint64_t compare = 0;
  const UdDestination* destination = nullptr;  // on a UD QP
  const WindowBinding* binding = nullptr;      // for kBindWindow
};

struct ReceiveRequest {
  uint64_t wr_id = 0;
  std::span<const Sge> sges;
};

struct Completion {
  uint64_t wr_id = 0;
  WorkId id;
  Time time;
  Qpn qpn{};
  WcStatus status = WcStatus::kSuccess;
  Operation operation = Operation::kSend;
  bool solicited = false;
  bool has_grh = false;  // in the first 40 bytes of a UD receive
  uint32_t length = 0;
  std::optional<uint32_t> immediate;
  std::optional<Key> invalidated;
  std::optional<Qpn> source_qpn;  // on a UD receive
  uint32_t source_address = 0;    // the same: the last four bytes of the sender's address
};

enum class Notify : uint8_t { kNone, kSolicited, kAny };

enum class QpType : uint8_t { kRc, kUc, kUd, kXrc };
constexpr bool IsReliable(QpType type) { return type == QpType::kRc || type == QpType::kXrc; }

enum class QpState : uint8_t { kReset, kInit, kRtr, kRts, kSqd, kSqe, kError };  // as ibv_qp_state

class Cq;
class Qp;
class Srq;

// An XRC QP has no `receive_cq` or `srq`. It sends if it has a `send_cq`, and receives if it has an
// `xrcd`.
struct QpInit {
  Qpn qpn{};  // the driver allocates it
  QpType type = QpType::kRc;
  Pd pd{};
  Xrcd xrcd{};
  Cq* send_cq = nullptr;
  Cq* receive_cq = nullptr;
  Srq* srq = nullptr;
  uint32_t max_send_wr = 0;
  uint32_t max_receive_wr = 0;
  uint32_t max_send_sge = 1;
  uint32_t max_receive_sge = 1;
  uint32_t max_inline_bytes = 0;
  uint8_t rd_atomic_limit = kMaxRdAtomic;  // the highest max_rd_atomic that it may be given
  uint8_t dest_rd_atomic_limit = kMaxRdAtomic;
  bool signal_all = false;
  bool infiniband = false;  // a UD receive has InfiniBand's GRH, or none, in place of an IP header
  void* owner = nullptr;    // comes back in async events
};

// To change a QP, query these, edit them and pass them to ModifyQp. The path is taken on the way
// to RTR and `sq_psn` on the way to RTS; at other times changes to them are ignored.
struct QpAttributes {
  QpState state = QpState::kReset;
  Access access = 0;
  uint32_t qkey = 0;

  Route route;  // the path, from here to `rq_psn`
  Qpn destination_qpn{};
  uint32_t mtu = 4096;  // payload bytes: a power of two, 256..4096; for UD, the port's
  uint32_t rq_psn = 0;  // a query gives the next one expected

  uint32_t sq_psn = 0;  // a query gives the next one to be assigned
  uint8_t timeout = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry = 0;
  uint8_t min_rnr_timer = 0;
  uint8_t max_rd_atomic = 0;
  uint8_t max_dest_rd_atomic = 0;
  bool notify_drained = false;  // on the way to SQD
  bool draining = false;        // set by a query
};

// The requests that an engine has taken from its peers, not counting duplicates.
struct Served {
  uint64_t sends = 0;
  uint64_t writes = 0;
  uint64_t reads = 0;
  uint64_t atomics = 0;
};

// How far a responder has come. Engines that serve one XRC QP in turns pass it on (RC-110).
struct ResponderProgress {
  int64_t psn = 0;  // the next one expected, unwrapped
  int64_t msn = 0;
  std::optional<uint8_t> nak;  // the syndrome of one that stands for `psn`
  bool has_executed = false;
  bool in_message = false;
  bool at_rest = true;  // it has nothing left to send
};

struct SrqInit {
  Pd pd{};
  uint32_t max_wr = 0;
  uint32_t max_sge = 1;
  void* owner = nullptr;
  Xrcd xrcd{};    // with a domain it is an XRC SRQ, and needs the rest
  Srqn number{};  // the driver allocates it
  Cq* cq = nullptr;
};

enum class AsyncEvent : uint8_t {  // with the values of ibv_event_type
  kCqError = 0,
  kQpFatal = 1,
  kQpRequestError = 2,
  kQpAccessError = 3,
  kCommunicationEstablished = 4,
  kSqDrained = 5,
  kSrqLimitReached = 15,
  kLastWqeReached = 16,
};

const char* Name(Operation operation);  // "WRITE_WITH_IMM"
const char* Name(WcStatus status);      // "RETRY_EXC_ERR"
const char* Name(QpType type);          // "RC"
const char* Name(QpState state);        // "RTS"
const char* Name(AsyncEvent event);     // "QP_FATAL"

}  // namespace softrvt::rvt
