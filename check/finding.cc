#include "check/finding.h"

#include <array>
#include <charconv>

namespace softrvt::check {
namespace {

struct KindFacts {
  const char* name;
  bool error;
  const char* cure;
};

constexpr std::array<KindFacts, kKinds> kFacts = {{
    {"send-buffer-modified", true,
     "Leave the buffer alone until you have polled this completion or a later one of the same "
     "send queue, or post with IBV_SEND_INLINE; a reply does not show that resends are over."},
    {"recv-buffer-modified", false,
     "Write to the buffer before posting it or after its completion; in between, the device may "
     "fill it at any moment."},
    {"mr-deregistered-in-use", true,
     "Poll the completions of all work on the region, and let the peer finish its own, before "
     "ibv_dereg_mr; or destroy the QP first."},
    {"memory-unmapped-while-registered", true,
     "Finish the work and call ibv_dereg_mr before you free or unmap the memory; a registration "
     "cache must drop its entry then, since new memory at the same address needs a new MR."},
    {"stale-key", true,
     "Keep the key valid until every request that names it, here or at the peer, has completed."},
    {"send-queue-never-signaled", true,
     "Set IBV_SEND_SIGNALED on at least one in every max_send_wr sends, and poll its completion; "
     "only that frees the slots."},
    {"destroy-with-pending-sends", false,
     "Poll the outstanding completions first, or move the QP to ERR and poll what is flushed."},
    {"cq-overrun", true,
     "Give the CQ an entry for every request that can be outstanding on all of its queues, or "
     "poll it sooner."},
    {"send-queue-overflow", false,
     "Count the sends whose slots you have not polled back, and wait for a completion or handle "
     "ENOMEM before you post more than max_send_wr; a reply frees no slot."},
    {"use-after-destroy", true,
     "Destroy an object once, after every thread is done with it, and copy an MR's keys only while "
     "it is registered."},
    {"unacknowledged-events", true,
     "Give every event that you get to ibv_ack_cq_events, ibv_ack_async_event or rdma_ack_cm_event "
     "before you destroy what it is about."},
    {"missed-wakeup", true,
     "Poll the CQ again after ibv_req_notify_cq and before you sleep; only a completion that comes "
     "after the arming raises an event."},
    {"missing-fence", true,
     "Set IBV_SEND_FENCE on the later request, or poll the completion of the READ or atomic "
     "before you post it."},
    {"read-depth-exceeded", true,
     "Keep each side's max_rd_atomic (initiator_depth) at or below its peer's max_dest_rd_atomic "
     "(responder_resources)."},
    {"not-portable", false,
     "Stay within what ibv_query_port reports: give every path a GID, and a path_mtu of at most "
     "active_mtu."},
    {"leak", false, "Destroy every object of a context before ibv_close_device."},
}};

}  // namespace

std::string Describe(const Frame& frame) {
  std::string text;
  if (!frame.function.empty()) text += frame.function + " ";
  if (!frame.location.empty()) return text + frame.location;
  if (frame.module.empty()) return text + Hex(frame.offset);
  return text + "(" + frame.module + "+" + Hex(frame.offset) + ")";
}

const char* Name(Kind kind) { return kFacts[rvt::Raw(kind)].name; }
const char* Cure(Kind kind) { return kFacts[rvt::Raw(kind)].cure; }
bool IsError(Kind kind) { return kFacts[rvt::Raw(kind)].error; }

std::optional<Kind> KindNamed(std::string_view name) {
  for (int i = 0; i < kKinds; ++i) {
    if (name == kFacts[i].name) return static_cast<Kind>(i);
  }
  return std::nullopt;
}

std::string KindNames() {
  std::string names;
  for (const KindFacts& facts : kFacts) names.append(names.empty() ? "" : ", ").append(facts.name);
  return names;
}

std::string Text(const WatchedByte& byte) {
  using std::to_string;
  return to_string(byte.work.cq_id) + ":" + to_string(byte.work.cid) + "+" + to_string(byte.offset);
}

std::optional<WatchedByte> ParseWatchedByte(std::string_view text) {
  const auto take = [&text](auto& number, std::string_view then) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    text.remove_prefix(end - text.data());
    if (error != std::errc() || !text.starts_with(then)) return false;
    text.remove_prefix(then.size());
    return true;
  };
  WatchedByte byte;
  const bool whole =
      take(byte.work.cq_id, ":") && take(byte.work.cid, "+") && take(byte.offset, "");
  return whole && text.empty() ? std::optional(byte) : std::nullopt;
}

std::optional<WatchedByte> ByteToWatch(const Finding& finding) {
  const bool change =
      finding.kind == Kind::kSendBufferModified || finding.kind == Kind::kRecvBufferModified;
  if (!change || finding.stacks.size() != 1) return std::nullopt;
  return WatchedByte{finding.work, finding.offset};
}

std::string Hex(uint64_t value) {
  char digits[16];
  return "0x" + std::string(digits, std::to_chars(digits, std::end(digits), value, 16).ptr);
}

std::string Describe(const Finding& finding) {
  using std::to_string;
  std::string text = std::string("softrvt: ") + (IsError(finding.kind) ? "error: " : "warning: ") +
                     Name(finding.kind) + ": " + finding.message + "\n";
  text += "  pid " + to_string(finding.pid);
  if (finding.qpn != rvt::Qpn{}) text += ", QP " + Hex(rvt::Raw(finding.qpn));
  if (finding.work.cq_id != 0) {
    text += ", wr_id " + Hex(finding.wr_id) + ", cq.id " + to_string(finding.work.cq_id) +
            ", cid " + to_string(finding.work.cid);
  }
  if (finding.length != 0) {
    text += ", range [" + Hex(finding.address) + ", " + Hex(finding.address + finding.length) + ")";
  }
  text += "\n";
  for (const Stack& stack : finding.stacks) {
    text += "  " + stack.event + " at:\n";
    for (size_t i = 0; i < stack.frames.size(); ++i) {
      text += "    #" + to_string(i) + " " + Describe(stack.frames[i]) + "\n";
    }
  }
  text += std::string("  cure: ") + Cure(finding.kind) + "\n";
  if (const std::optional<WatchedByte> byte = ByteToWatch(finding)) {
    text += "  to find the store, run again with: --check-watch " + Text(*byte) + "\n";
  }
  return text;
}

}  // namespace softrvt::check
