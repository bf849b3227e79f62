// The names that traces, counters and messages use. Traces store them, so they never change.
#include <iterator>

#include "rvt/events.h"

namespace softrvt::rvt {

const char* Name(Operation operation) {
  static constexpr const char* kNames[] = {
      "SEND",    "SEND_WITH_IMM", "SEND_WITH_INV",     "WRITE",        "WRITE_WITH_IMM",
      "READ",    "CMP_AND_SWP",   "FETCH_AND_ADD",     "ATOMIC_WRITE", "LOCAL_INV",
      "BIND_MW", "RECV",          "RECV_RDMA_WITH_IMM"};
  static_assert(std::size(kNames) == Raw(Operation::kReceiveWriteWithImmediate) + 1);
  return kNames[Raw(operation)];
}

const char* Name(WcStatus status) {
  switch (status) {
    using enum WcStatus;
    case kSuccess:
      return "SUCCESS";
    case kLocalLength:
      return "LOC_LEN_ERR";
    case kLocalQpOperation:
      return "LOC_QP_OP_ERR";
    case kLocalProtection:
      return "LOC_PROT_ERR";
    case kFlushed:
      return "WR_FLUSH_ERR";
    case kWindowBind:
      return "MW_BIND_ERR";
    case kBadResponse:
      return "BAD_RESP_ERR";
    case kLocalAccess:
      return "LOC_ACCESS_ERR";
    case kRemoteInvalidRequest:
      return "REM_INV_REQ_ERR";
    case kRemoteAccess:
      return "REM_ACCESS_ERR";
    case kRemoteOperation:
      return "REM_OP_ERR";
    case kRetryExceeded:
      return "RETRY_EXC_ERR";
    case kRnrRetryExceeded:
      return "RNR_RETRY_EXC_ERR";
    case kFatal:
      return "FATAL_ERR";
    case kResponseTimeout:
      return "RESP_TIMEOUT_ERR";
    case kGeneral:
      return "GENERAL_ERR";
  }
  return "?";
}

const char* Name(QpType type) {
  static constexpr const char* kNames[] = {"RC", "UC", "UD", "XRC"};
  return kNames[Raw(type)];
}

const char* Name(QpState state) {
  static constexpr const char* kNames[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return Raw(state) < std::size(kNames) ? kNames[Raw(state)] : "?";
}

const char* Name(AsyncEvent event) {
  switch (event) {
    using enum AsyncEvent;
    case kCqError:
      return "CQ_ERR";
    case kQpFatal:
      return "QP_FATAL";
    case kQpRequestError:
      return "QP_REQ_ERR";
    case kQpAccessError:
      return "QP_ACCESS_ERR";
    case kCommunicationEstablished:
      return "COMM_EST";
    case kSqDrained:
      return "SQ_DRAINED";
    case kSrqLimitReached:
      return "SRQ_LIMIT_REACHED";
    case kLastWqeReached:
      return "QP_LAST_WQE_REACHED";
  }
  return "?";
}

const char* Name(PacketKind kind) {
  static constexpr const char* kNames[] = {"send",
                                           "write",
                                           "read-request",
                                           "read-response",
                                           "atomic",
                                           "atomic-ack",
                                           "ack",
                                           "nak",
                                           "rnr-nak",
                                           "opfn-request",
                                           "opfn-response",
                                           "tid-write-request",
                                           "tid-write-response",
                                           "tid-write-data",
                                           "tid-ack",
                                           "tid-nak",
                                           "tid-resync",
                                           "tid-resync-ack",
                                           "tid-read-request",
                                           "tid-read-response",
                                           "cm"};
  static_assert(std::size(kNames) == kPacketKinds);
  return kNames[Raw(kind)];
}

const char* Name(DropCause cause) {
  static constexpr const char* kNames[] = {
      "malformed",      "bad-icrc",        "bad-pkey", "unknown-qp",    "wrong-source",
      "wrong-qp-state", "wrong-transport", "bad-qkey", "undeliverable", "stale-tid"};
  static_assert(std::size(kNames) == kDropCauses);
  return kNames[Raw(cause)];
}

const char* Name(Mark mark) {
  static constexpr const char* kNames[] = {"ack-timeout",
                                           "sequence-nak-retry",
                                           "implicit-nak-retry",
                                           "rnr-wait",
                                           "restart-in-message",
                                           "read-resumed",
                                           "read-split",
                                           "window-wait",
                                           "credit-wait",
                                           "fence-wait",
                                           "retries-exhausted",
                                           "rnr-retries-exhausted",
                                           "duplicate-data",
                                           "read-replayed",
                                           "atomic-replayed",
                                           "psn-wrapped",
                                           "budget-written-off",
                                           "opfn-negotiated",
                                           "tid-write",
                                           "tid-write-segment",
                                           "tid-write-segment-received",
                                           "tid-read",
                                           "tid-read-segment",
                                           "tid-read-segment-sent",
                                           "tid-read-retry",
                                           "tid-nak-restart",
                                           "tid-resync",
                                           "tid-resync-in-segment",
                                           "tid-response-resent",
                                           "tid-resource-rnr",
                                           "tid-resource-timeout",
                                           "tid-sync-point",
                                           "tid-interlock",
                                           "probe"};
  static_assert(std::size(kNames) == kMarks);
  return kNames[Raw(mark)];
}

const char* Name(TimerKind timer) {
  static constexpr const char* kNames[] = {"ack", "rnr", "tid-retry", "tid-resource"};
  return kNames[Raw(timer)];
}

const char* Name(Holder holder) {
  static constexpr const char* kNames[] = {"send-request",    "receive",
                                           "incoming-write",  "incoming-read",
                                           "incoming-atomic", "incoming-tid-write"};
  return kNames[Raw(holder)];
}

}  // namespace softrvt::rvt
