// The engine's one event stream. Counters, traces, invariants and the checker all consume it.
// Pointers and spans in an event are valid only during the call.
#pragma once

#include <string_view>

#include "rvt/packet.h"
#include "rvt/verbs.h"

namespace softrvt::rvt {

// Why a packet was discarded before it could change a QP.
enum class DropCause : uint8_t {
  kMalformed,  // truncated, or of an unknown version or opcode
  kBadIcrc,
  kBadPkey,
  kUnknownQp,
  kWrongSource,
  kWrongQpState,
  kWrongTransport,
  kBadQkey,
  kUndeliverable,  // UC or UD: no receive, no right, or part of the message was lost
  kStaleTid,       // not negotiated, or for another JKEY, flow, generation or entry
};
inline constexpr int kDropCauses = Raw(DropCause::kStaleTid) + 1;

// A noteworthy step of the protocol. A sweep proves with these that each rare path ran.
enum class Mark : uint8_t {
  kAckTimeout,
  kSequenceNakRetry,
  kImplicitNakRetry,
  kRnrWait,
  kRestartInMessage,
  kReadResumed,
  kReadSplit,
  kWindowWait,
  kCreditWait,
  kFenceWait,
  kRetriesExhausted,
  kRnrRetriesExhausted,
  kDuplicateData,
  kReadReplayed,
  kAtomicReplayed,
  kPsnWrapped,
  kBudgetWrittenOff,
  kOpfnNegotiated,
  kTidWrite,         // a WRITE was converted
  kTidWriteSegment,  // the requester saw a segment acknowledged
  kTidWriteSegmentReceived,
  kTidRead,
  kTidReadSegment,  // the requester received a whole segment
  kTidReadSegmentSent,
  kTidReadRetry,
  kTidNakRestart,
  kTidResync,  // the requester sent one
  kTidResyncInSegment,
  kTidResponseResent,
  kTidResourceRnr,
  kTidResourceTimeout,
  kTidSyncPoint,
  kTidInterlock,
  kProbe,  // of adaptive recovery
};
inline constexpr int kMarks = Raw(Mark::kProbe) + 1;

enum class TimerKind : uint8_t { kAck, kRnr, kTidRetry, kTidResource };

enum class Holder : uint8_t {
  kSendRequest,
  kReceive,
  kIncomingWrite,
  kIncomingRead,
  kIncomingAtomic,
  kIncomingTidWrite,
};

enum class ProblemKind : uint8_t {
  kRefused,                 // a verb's argument or state was wrong
  kSendQueueFull,           // a post was refused, but polling will free a slot
  kSendQueueNeverSignaled,  // the same, and nothing in the queue will ever complete
  kUnknownKey,              // `key` names nothing now: never registered, or gone, or invalidated
  kKeyDenied,               // `key` is live, but not for this PD, right or range
  kMemoryFault,             // Host could not reach registered memory
  kDeregisteredInUse,       // once for each QP that still referred to `key`
  kSendsDiscarded,          // reset or destroy, with the signaled send `work` unfinished
  kCqOverrun,
  kHoldCutShort,       // a post needed the slots of `work`, whose completion was being held back
  kReadDepthExceeded,  // the peer has more READs and atomics in flight than max_dest_rd_atomic
  kTransport,          // retries ran out, or either side refused a request
};

// The cause of a refused verb or an error completion, in words.
struct Problem {
  ProblemKind kind = ProblemKind::kRefused;
  Qpn qpn{};    // 0 if none is involved
  WorkId work;  // if a local work request is involved
  uint64_t wr_id = 0;
  Key key{};
  uint64_t address = 0;  // for problems with keys and memory
  uint64_t length = 0;
  std::string_view text;
};

struct Posted {
  Qpn qpn{};  // 0 on an SRQ
  WorkId id;
  uint64_t wr_id = 0;
  Operation operation = Operation::kSend;  // kReceive for a receive
  std::span<const Sge> sges;
  const SendRequest* send = nullptr;
  bool signaled = true;
};

struct ReferenceChange {
  MrId mr{};
  uint64_t serial = 0;  // pairs the taking with the dropping
  Holder holder = Holder::kSendRequest;
  Qpn qpn{};
  WorkId work;  // for sends and receives
  bool taken = false;
};

const char* Name(DropCause cause);  // "bad-icrc"
const char* Name(Mark mark);        // "tid-resync"
const char* Name(TimerKind timer);  // "tid-retry"
const char* Name(Holder holder);    // "incoming-tid-write"

// An observer subscribes to topics. The events of a topic that nobody wants are never built.
enum class Topic : uint8_t { kPackets, kWork, kQps, kMemory, kRecovery, kProblems, kErrors };
inline constexpr int kTopics = Raw(Topic::kErrors) + 1;

// Observers may call the engine's const methods, such as now(), and no others.
class Observer {
 public:
  virtual ~Observer() = default;

  // Topic::kPackets. A packet that is dropped has been announced as received first.
  virtual void OnPacketSent(const OutgoingPacket&) {}
  virtual void OnPacketReceived(const IncomingPacket&) {}
  virtual void OnPacketDropped(const IncomingPacket&, DropCause) {}

  // Topic::kWork. Every request that is posted is later either retired or discarded.
  virtual void OnPosted(const Posted&) {}
  virtual void OnRetired(const Completion&) {}  // whether or not it is signaled
  virtual void OnDiscarded(Qpn, WorkId) {}      // by a reset, or with its QP or SRQ
  virtual void OnPolled(const Completion&) {}

  // Topic::kQps
  virtual void OnQpCreated(const QpInit&) {}
  virtual void OnQpState(Qpn, QpState /*before*/, const QpAttributes& /*after*/) {}
  virtual void OnQpDestroyed(Qpn) {}

  // Topic::kMemory
  virtual void OnRegistered(MrId, Key, const MrAttributes&) {}
  virtual void OnDeregistered(MrId, Key) {}
  virtual void OnKeyInvalidated(Key, Qpn /*by; 0 for a verb*/) {}  // or unbound, or deallocated
  virtual void OnReference(const ReferenceChange&) {}

  // Topic::kRecovery
  virtual void OnMark(Qpn, Mark) {}
  virtual void OnTimerExpired(Qpn, TimerKind) {}

  // Topic::kProblems
  virtual void OnProblem(const Problem&) {}

  // Topic::kErrors: the rare events of kPackets and kWork, for those who cannot afford the rest.
  virtual void OnDropError(const IncomingPacket&, DropCause) {}
  virtual void OnCompletionError(const Completion&) {}
};

}  // namespace softrvt::rvt
