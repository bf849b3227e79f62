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
     "Finish the work and call ibv_dereg_mr before you free or unmap the memory."},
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
}};

std::string Describe(const Frame& frame) {
  std::string text;
  if (!frame.function.empty()) text += frame.function + " ";
  if (!frame.location.empty()) return text + frame.location;
  if (frame.module.empty()) return text + Hex(frame.offset);
  return text + "(" + frame.module + "+" + Hex(frame.offset) + ")";
}

}  // namespace

const char* Name(Kind kind) { return kFacts[rvt::Raw(kind)].name; }
const char* Cure(Kind kind) { return kFacts[rvt::Raw(kind)].cure; }
bool IsError(Kind kind) { return kFacts[rvt::Raw(kind)].error; }

std::optional<Kind> KindNamed(std::string_view name) {
  for (int i = 0; i < kKinds; ++i) {
    if (name == kFacts[i].name) return static_cast<Kind>(i);
  }
  return std::nullopt;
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
  return text + "  cure: " + Cure(finding.kind) + "\n";
}

}  // namespace softrvt::check
