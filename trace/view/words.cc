#include "trace/view/words.h"

#include "bazel/absl_strings.h"
#include "rvt/wire/header.h"
#include "tid/wire.h"

namespace softrvt::trace {
namespace {

using std::to_string;

std::string Size(uint64_t bytes) {
  if (bytes == 0 || bytes % 1024 != 0) return to_string(bytes) + " B";
  return bytes % (1 << 20) ? to_string(bytes >> 10) + " KiB" : to_string(bytes >> 20) + " MiB";
}

std::string Span(uint64_t nanoseconds) {
  if (nanoseconds < 1'000'000) return absl::StrFormat("%.6g us", nanoseconds / 1e3);
  return absl::StrFormat("%.6g ms", nanoseconds / 1e6);
}

std::string NameOf(const Event& packet) {
  const std::string opcode(packet.name);
  if (!packet.cm.empty()) return "CM " + std::string(packet.cm);
  if (packet.kind == "opfn-request") return "OPFN request";
  if (packet.kind == "opfn-response") return "OPFN response";
  if (packet.kind == "tid-resync-ack") return "TID_ACK of the RESYNC";
  const rvt::Aeth aeth{static_cast<uint8_t>(packet.syndrome.value_or(0))};
  if (aeth.is_rnr_nak()) return "RNR NAK (" + Span(rvt::RnrDelayOf(aeth.code()).count()) + ")";
  if (!aeth.is_nak()) return opcode.empty() ? "a packet" : opcode;
  constexpr const char* kReasons[] = {"sequence", "invalid request", "access", "operational"};
  return opcode == "TID_ACK" ? "TID NAK" : "NAK (" + std::string(kReasons[aeth.code()]) + ")";
}

std::string Range(const std::string& first, const std::string& last) {
  return first == last ? first : first + ".." + last;
}

}  // namespace

std::string DescribePackets(const Event& first, const Event& last, size_t count) {
  const std::string name = NameOf(first);
  std::string last_name = NameOf(last);
  if (last_name != name) last_name.erase(0, last_name.find("_LAST") + 1);
  std::string text = Range(name, last_name);
  if (first.psn && first.cm.empty()) {
    text += " psn " + Range(to_string(*first.psn), to_string(last.psn.value_or(0)));
  }
  if (first.generation && first.sequence == tid::FlowPsn::kResyncSequence) {
    text += " generation " + to_string(tid::Generation(*first.generation).Next().value());
  } else if (first.generation) {
    text += " flow " + to_string(*first.generation) + ":" +
            Range(to_string(first.sequence), to_string(last.sequence));
  }
  if (count > 1) text += " x" + to_string(count);
  return text + (first.farewell ? " (farewell)" : first.retransmit ? " (again)" : "");
}

std::string DescribeFault(const Event& fault) {
  const std::string_view action = fault.outcome;
  if (!fault.cause.empty()) return "lost: " + std::string(fault.cause);
  if (action == "drop") return "dropped";
  if (action == "corrupt") return "corrupted";
  if (action == "duplicate") return "duplicated";
  if (action == "reorder") return "reordered";
  if (action == "cut") return "then the link is cut";
  if (action.starts_with("hold")) return fault.duration ? "held " + Span(fault.duration) : "held";
  return std::string(action);
}

std::string Describe(const Event& event) {
  const std::string name(event.name), mr = "MR " + to_string(event.mr);
  switch (event.type) {
    using enum EventType;
    case kPost:
      return "post " + name + " " + Size(event.bytes);
    case kComplete:
      return "complete " + name + ": " + std::string(event.outcome);
    case kDiscard:
      return "discarded";
    case kPoll:
      return "polled";
    case kSend:
    case kReceive:
      return DescribePackets(event, event, 1);
    case kFault:
      return DescribePackets(event, event, 1) + " " + DescribeFault(event);
    case kDrop:
      return "drops " + DescribePackets(event, event, 1) + ": " + std::string(event.cause);
    case kQpCreate:
      return "create " + name + " QP";
    case kQpState:
      return "QP to " + name + (event.to_qp != 0 ? ", peer " + DescribeQp(event.to_qp) : "");
    case kQpDestroy:
      return "destroy QP";
    case kMrRegister:
      return "register " + mr + ", " + Size(event.bytes);
    case kMrDeregister:
      return "deregister " + mr;
    case kKeyInvalidate:
      return absl::StrFormat("invalidate key 0x%x", event.key);
    case kMrGet:
      return "hold " + mr + " for " + name;
    case kMrPut:
      return "release " + mr;
    case kTimer:
      return name + " timer expires";
    case kMark:
    case kProblem:
      break;
  }
  return name;
}

std::string DescribeQp(uint32_t qp) { return qp == 0 ? "" : absl::StrFormat("0x%06x", qp); }

}  // namespace softrvt::trace
