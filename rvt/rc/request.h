#pragma once

#include "rvt/core/message.h"
#include "rvt/wire/psn.h"

namespace softrvt::rvt {

// One message on the wire, with its PSNs. A WQE becomes one request, or several if it is a large
// READ (RC-96). Only a kMessage is finished by a cumulative ACK; the others need their own answers.
struct Request {
  enum class Kind : uint8_t {
    kMessage,  // SEND or WRITE
    kRead,
    kAtomic,
    kNegotiation,  // the extension's, with no WQE
    kExtensionRead,
    kExtensionWrite,  // stays after its answers, until the extension finishes it
  };

  Kind kind = Kind::kMessage;
  bool ends_wqe = false;
  bool sent = false;
  SendQueue::Index wqe = 0;
  Psn psn;
  Psn lpsn;
  uint32_t offset = 0;  // in the WQE
  uint32_t length = 0;
  uint32_t bytes_per_psn = 0;

  bool is_read() const { return kind == Kind::kRead || kind == Kind::kExtensionRead; }
  bool counts_as_rd_atomic() const { return is_read() || kind == Kind::kAtomic; }
  uint32_t BytesBefore(Psn at) const { return (at - psn) * bytes_per_psn; }
  uint32_t BytesAt(Psn at) const { return std::min(bytes_per_psn, length - BytesBefore(at)); }
};

// How a WQE is cut into requests. It is decided when the WQE starts, and never changes (TID-12).
struct Plan {
  Request::Kind kind = Request::Kind::kMessage;
  uint32_t bytes_per_request = kMaxMessageBytes;
  uint32_t bytes_per_psn = 0;
  uint32_t grain = 0;  // after a loss a READ is cut smaller, at multiples of this (RC-98)
};

// Why the next request cannot go yet.
enum class Wait : uint8_t { kNone, kFence, kCredit, kRdAtomic, kInterlock, kResources, kWindow };

// The remote range of a request, from `psn` to its end (RC-33, TID-50).
inline Reth RethFrom(const Wqe& wqe, const Request& request, Psn psn) {
  const uint32_t skipped = request.BytesBefore(psn);
  return {wqe.request.remote_address + request.offset + skipped, wqe.request.rkey,
          request.length - skipped};
}

}  // namespace softrvt::rvt
