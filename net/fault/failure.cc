#include "net/fault/failure.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstring>

#include "net/fault/calls.h"
#include "net/fault/plan.h"
#include "net/fault/units.h"
#include "net/fault/words.h"

namespace softrvt::net {
namespace {

using enum Failure::Kind;

constexpr int kLastErrno = 133;
constexpr int kStackDigits = 8;

// What a send request can complete with.
constexpr rvt::WcStatus kStatuses[] = {
    rvt::WcStatus::kLocalLength,     rvt::WcStatus::kLocalQpOperation,
    rvt::WcStatus::kLocalProtection, rvt::WcStatus::kWindowBind,
    rvt::WcStatus::kBadResponse,     rvt::WcStatus::kRemoteInvalidRequest,
    rvt::WcStatus::kRemoteAccess,    rvt::WcStatus::kRemoteOperation,
    rvt::WcStatus::kRetryExceeded,   rvt::WcStatus::kRnrRetryExceeded,
    rvt::WcStatus::kFatal,           rvt::WcStatus::kResponseTimeout,
    rvt::WcStatus::kGeneral};

class FailureParser {
 public:
  FailureParser(Words& words, RuleScope scope) : words_(words), scope_(scope) {}

  // False if the rule is of the other sort.
  bool TakeKind() {
    if (words_.Take("port")) return Is(kPortDown);
    if (words_.Take("change")) return Is(kChangeGid);
    if (words_.Take("remove")) return Is(kRemoveDevice);
    if (words_.Take("partition")) return Is(kPartition);
    return words_.Take("fail") && Is(kFailCall);
  }

  std::optional<Failure> Parse() {
    if (!TakeSubject()) return std::nullopt;
    while (!words_.at_end()) {
      if (!TakeClause()) return std::nullopt;
    }
    return failure_;
  }

 private:
  bool Is(Failure::Kind kind) {
    failure_.kind = kind;
    return true;
  }

  bool Need(const std::string& word) {
    return words_.Take(word) || words_.Expected("'" + word + "'");
  }

  bool TakeSubject() {
    switch (failure_.kind) {
      case kPortDown:
        return Need("down");
      case kChangeGid:
        return Need("gid");
      case kRemoveDevice:
        return Need("device");
      case kPartition:
        if (!TakeHost(failure_.host) || !Need("from") || !TakeHost(failure_.other_host)) {
          return false;
        }
        return failure_.host != failure_.other_host || words_.Expected("two different hosts");
      default:
        return words_.TakeOrdinals(failure_.first, failure_.last) && TakeVictim();
    }
  }

  bool TakeVictim() {
    if (words_.Take("completion")) {
      failure_.status = rvt::WcStatus::kRetryExceeded;
      return Is(kFailCompletion);
    }
    for (const Call& call : kCalls) {
      if (words_.Take(call.name)) return Fails(call);
    }
    for (const auto& variant : kCallVariants) {
      if (words_.Take(variant.name)) return Fails(*FindCall(variant.call));
    }
    return words_.Expected("'completion', or a verb or rdma_cm call that can fail");
  }

  bool Fails(const Call& call) {
    failure_.call = call.name;
    failure_.error = call.usual_error;
    return true;
  }

  bool TakeStack() {
    const std::string word = words_.Peek();
    const char* const end = word.data() + word.size();
    if (word.size() != kStackDigits ||
        std::from_chars(word.data(), end, failure_.stack.emplace(), 16).ptr != end) {
      return words_.Expected("the 8 hex digits by which --fail-each names a call stack");
    }
    words_.TakeAny();
    return true;
  }

  bool TakeClause() {
    const bool lasts = failure_.kind == kPortDown || failure_.kind == kPartition;
    const bool partition = failure_.kind == kPartition;
    if (!timed_ && words_.Take("at")) return timed_ = words_.TakeDuration(failure_.at);
    if (!timed_ && words_.Take("after")) {
      Rule& packet = failure_.after.emplace();
      return timed_ = words_.TakePackets(packet) &&
                      (packet.first == packet.last || words_.Expected("one packet, as in 100th"));
    }
    if (lasts && words_.Take("for")) {
      return words_.TakeDuration(failure_.duration) &&
             (failure_.duration.count() > 0 || words_.Expected("a duration above 0"));
    }
    if (partition && words_.Take("one-way")) return failure_.one_way = true;
    if (!partition && words_.Take("on")) return TakePlace();
    if (!failure_.is_shared() && words_.Take("with")) return TakeOutcome();
    if (failure_.kind == kFailCall && words_.Take("from")) return TakeStack();

    std::string clauses = timed_ ? "" : "'at TIME', 'after 100th write', ";
    if (lasts) clauses += "'for DURATION', ";
    if (!failure_.is_shared()) clauses += "'with ERROR', ";
    return words_.Expected(clauses + (partition ? "'one-way'" : "'on DEVICE', 'on host H'") +
                           " or nothing more");
  }

  bool TakePlace() {
    if (words_.Peek() == "host") return TakeHost(failure_.host);
    for (uint32_t device = 0; device < kMaxDevices; ++device) {
      if (!words_.Take(DeviceName(device))) continue;
      failure_.device = device;
      return true;
    }
    return words_.Take("host") || words_.Expected("'host H', or a device up to softrvt15");
  }

  bool TakeHost(std::string& host) {
    words_.Take("host");
    const std::optional<uint64_t> number = ParseCount(words_.Peek());
    if (scope_ == RuleScope::kSimulator) {
      if (words_.at_end()) return words_.Expected("a host's name");
      host = words_.TakeAny();
      return true;
    }
    if (!number || *number > kLastHost) return words_.Expected("a host from 0 to 250");
    words_.TakeAny();
    host = std::to_string(*number);
    return true;
  }

  bool TakeOutcome() {
    if (failure_.kind == kFailCall) {
      for (failure_.error = 1; failure_.error <= kLastErrno; ++failure_.error) {
        const char* name = strerrorname_np(failure_.error);
        if (name && words_.Take(name)) return true;
      }
      return words_.Expected("the name of an errno, such as ENOMEM");
    }
    for (const rvt::WcStatus status : kStatuses) {
      failure_.status = status;
      if (words_.Take(Name(status)) || words_.Take(std::string("IBV_WC_") + Name(status))) {
        return true;
      }
    }
    return words_.Expected("a send's error status, such as REM_ACCESS_ERR");
  }

  Words& words_;
  const RuleScope scope_;
  Failure failure_;
  bool timed_ = false;
};

std::string FormatSubject(const Failure& failure) {
  const std::string fail = "fail " + FormatOrdinals(failure.first, failure.last);
  switch (failure.kind) {
    case kPortDown:
      return "port down";
    case kChangeGid:
      return "change gid";
    case kRemoveDevice:
      return "remove device";
    case kPartition:
      return "partition " + failure.host + " from " + failure.other_host;
    case kFailCall:
      return fail + " " + failure.call + " with " + strerrorname_np(failure.error);
    case kFailCompletion:
      break;
  }
  return fail + " completion with " + Name(failure.status);
}

}  // namespace

std::string DeviceName(uint32_t device) { return "softrvt" + std::to_string(device); }

bool Failure::Hits(std::string_view host_name, uint32_t device_index) const {
  if (kind == kPartition) return host_name == host || host_name == other_host;
  return device_index == device && (host.empty() || host_name == host);
}

rvt::Time Failure::EndAfter(rvt::Time begin) const {
  return duration.count() == 0 || begin == rvt::kNever ? rvt::kNever : begin + duration;
}

const char* Name(Failure::Kind kind) {
  static constexpr const char* kNames[Failure::kKinds] = {
      "port-down", "change-gid", "remove-device", "partition", "fail-call", "fail-completion"};
  return kNames[rvt::Raw(kind)];
}

bool NeedsReliability(rvt::WcStatus status) {
  using enum rvt::WcStatus;
  constexpr rvt::WcStatus kRemote[] = {kBadResponse,     kRemoteInvalidRequest, kRemoteAccess,
                                       kRemoteOperation, kRetryExceeded,        kRnrRetryExceeded,
                                       kResponseTimeout};
  return std::ranges::count(kRemote, status) > 0;
}

std::string FormatFailure(const Failure& failure) {
  std::string text = FormatSubject(failure);
  if (failure.stack) {
    char digits[kStackDigits + 1];
    std::snprintf(digits, sizeof digits, "%0*x", kStackDigits, *failure.stack);
    text.append(" from ").append(digits);
  }
  if (failure.after) text += " after " + FormatPackets(*failure.after);
  if (failure.at.count() != 0) text += " at " + FormatDuration(failure.at);
  if (failure.duration.count() != 0) text += " for " + FormatDuration(failure.duration);
  if (failure.kind == kPartition) return failure.one_way ? text + " one-way" : text;
  if (failure.device != 0) text += " on " + DeviceName(failure.device);
  return failure.host.empty() ? text : text + " on host " + failure.host;
}

bool ParseFault(std::string_view text, RuleScope scope, FaultPlan& plan, std::string& error) {
  Words words(text, error);
  if (FailureParser parser(words, scope); parser.TakeKind()) {
    const std::optional<Failure> failure = parser.Parse();
    if (failure) plan.failures.push_back(*failure);
    return failure.has_value();
  }
  const std::optional<Rule> rule = ParseRule(words, scope);
  if (rule) plan.rules.push_back(*rule);
  return rule.has_value();
}

}  // namespace softrvt::net
