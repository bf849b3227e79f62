// What the lifetime checker reports.
#pragma once

#include <bitset>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rvt/types.h"

namespace softrvt::check {

enum class Kind : uint8_t {
  kSendBufferModified,
  kRecvBufferModified,
  kMrDeregisteredInUse,
  kMemoryUnmapped,
  kStaleKey,
  kSendQueueNeverSignaled,
  kDestroyWithPendingSends,
  kCqOverrun,
  kSendQueueOverflow,
  kUseAfterDestroy,
  kUnacknowledgedEvents,
  kMissedWakeup,
  kMissingFence,
  kReadDepthExceeded,
  kNotPortable,
  kLeak,
};
inline constexpr int kKinds = rvt::Raw(Kind::kLeak) + 1;
using KindSet = std::bitset<kKinds>;

const char* Name(Kind kind);  // "stale-key"
const char* Cure(Kind kind);
bool IsError(Kind kind);  // or else a warning
std::optional<Kind> KindNamed(std::string_view name);

std::string KindNames();  // "send-buffer-modified, recv-buffer-modified, ..."

// One byte of one request, for --check-watch.
struct WatchedByte {
  rvt::WorkId work;
  uint64_t offset = 0;  // into the request's SGEs, taken together
};
std::string Text(const WatchedByte& byte);  // "CQ:CID+OFFSET"
std::optional<WatchedByte> ParseWatchedByte(std::string_view text);

struct Frame {
  std::string module;   // the path of the executable or library; empty if unknown
  uint64_t offset = 0;  // of the call instruction, as addr2line wants it
  std::string function;
  std::string location;  // "file:line"

  friend bool operator==(const Frame&, const Frame&) = default;
};

struct Stack {
  std::string event;  // "posted", "deregistered"
  std::vector<Frame> frames;

  friend bool operator==(const Stack&, const Stack&) = default;
};

struct Finding {
  Kind kind = Kind::kSendBufferModified;
  uint32_t pid = 0;
  std::string message;
  rvt::Qpn qpn{};    // 0 if none is involved
  rvt::WorkId work;  // cq_id is 0 if no local request is involved
  uint64_t wr_id = 0;
  uint64_t address = 0;
  uint64_t length = 0;  // 0 if no memory is involved
  std::vector<Stack> stacks;
  uint64_t offset = 0;  // for a change: of `address`, in the request's SGEs

  friend bool operator==(const Finding&, const Finding&) = default;
};

// The byte that a second run should watch, if that would add the store to this finding.
std::optional<WatchedByte> ByteToWatch(const Finding& finding);

std::string Hex(uint64_t value);  // "0x1f"

std::string Describe(const Frame& frame);  // "function file:line", or as much as is known
// Several lines for a person to read.
std::string Describe(const Finding& finding);

}  // namespace softrvt::check
