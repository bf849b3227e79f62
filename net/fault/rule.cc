#include "net/fault/rule.h"

#include "net/fault/units.h"
#include "net/fault/words.h"

namespace softrvt::net {
namespace {

class RuleParser {
 public:
  RuleParser(Words& words, RuleScope scope) : words_(words), scope_(scope) {}

  std::optional<Rule> Parse() {
    if (!TakeAction() || !words_.TakePackets(rule_)) return std::nullopt;
    while (!words_.at_end()) {
      if (!TakeClause()) return std::nullopt;
    }
    if (rule_.action == Action::kHold && rule_.duration.count() == 0) {
      Expected("how long to hold it, such as 'for 5ms'");
      return std::nullopt;
    }
    return rule_;
  }

 private:
  bool Take(std::string_view word) { return words_.Take(word); }
  bool Expected(const std::string& what) { return words_.Expected(what); }

  bool TakeAction() {
    using enum Action;
    if (Take("drop")) {
      rule_.action = kDrop;
    } else if (Take("corrupt")) {
      rule_.action = kCorrupt;
    } else if (Take("duplicate") || Take("dup")) {
      rule_.action = kDuplicate;
    } else if (Take("hold") || Take("delay")) {
      rule_.action = kHold;
    } else if (Take("reorder")) {
      rule_.action = kReorder;
    } else if (Take("cut")) {
      rule_.action = kCut;
      Take("the");
      Take("link");
      if (!Take("after")) return Expected("'after', as in 'cut after 3rd read-response'");
    } else {
      return Expected(
          "drop, corrupt, duplicate, hold, reorder or cut, as in 'drop 2nd ack', or a failure such "
          "as 'port down at 1s'");
    }
    return true;
  }

  bool TakeClause() {
    using enum Action;
    const Action action = rule_.action;
    if ((action == kHold || action == kCut) && Take("for"))
      return words_.TakeDuration(rule_.duration);
    if (action == kDuplicate && Take("after")) return words_.TakeDuration(rule_.duration);
    if (action == kCut && Take("one-way")) return rule_.one_way = true;
    if (Take("on")) return TakeNumber("qp", rule_.qp_ordinal);
    if (Take("of")) return TakeNumber("request", rule_.work_ordinal);
    if (Take("at")) return TakeNumber("offset", rule_.offset);
    if (scope_ == RuleScope::kSimulator && Take("from")) {
      if (words_.at_end()) return Expected("a host's name");
      rule_.host = words_.TakeAny();
      return true;
    }
    if (scope_ == RuleScope::kSimulator && action == kHold && Take("until")) {
      rule_.action = kHoldUntilTimeout;
      return Take("timeout") || Expected("'timeout'");
    }
    return Expected(Clauses());
  }

  std::string Clauses() const {
    std::string clauses;
    if (rule_.action == Action::kHold) clauses = "'for DURATION', ";
    if (rule_.action == Action::kCut) clauses = "'for DURATION', 'one-way', ";
    if (rule_.action == Action::kDuplicate) clauses = "'after DURATION', ";
    if (scope_ == RuleScope::kSimulator) {
      clauses += rule_.action == Action::kHold ? "'until timeout', 'from HOST', " : "'from HOST', ";
    }
    return clauses + "'on qp N', 'of request N' or 'at offset N'";
  }

  bool TakeNumber(const std::string& noun, std::optional<uint64_t>& number) {
    if (!Take(noun)) return Expected("'" + noun + "'");
    number = ParseCount(words_.Peek());
    if (!number) return Expected(kCountSyntax);
    words_.TakeAny();
    return true;
  }

  Words& words_;
  const RuleScope scope_;
  Rule rule_;
};

}  // namespace

const char* Name(Action action) {
  static constexpr const char* kNames[] = {"pass", "drop",    "corrupt", "duplicate",
                                           "hold", "reorder", "hold",    "cut"};
  return kNames[rvt::Raw(action)];
}

bool Rule::Counts(const rvt::PacketTag& tag) const {
  return kind.value_or(tag.kind) == tag.kind && (tag.last || !final_only) &&
         qp_ordinal.value_or(tag.qp_ordinal) == tag.qp_ordinal &&
         work_ordinal.value_or(tag.work_ordinal) == tag.work_ordinal &&
         offset.value_or(tag.offset) == tag.offset;
}

std::optional<Rule> ParseRule(std::string_view text, RuleScope scope, std::string& error) {
  Words words(text, error);
  return ParseRule(words, scope);
}

std::optional<Rule> ParseRule(Words& words, RuleScope scope) {
  return RuleParser(words, scope).Parse();
}

std::string FormatRule(const Rule& rule) {
  std::string text = Name(rule.action);
  text += rule.action == Action::kCut ? " after " : " ";
  text += FormatPackets(rule);
  if (rule.work_ordinal) text += " of request " + std::to_string(*rule.work_ordinal);
  if (rule.offset) text += " at offset " + std::to_string(*rule.offset);
  if (rule.qp_ordinal) text += " on qp " + std::to_string(*rule.qp_ordinal);
  if (!rule.host.empty()) text += " from " + rule.host;
  if (rule.action == Action::kHoldUntilTimeout) return text + " until timeout";
  if (rule.duration.count() != 0) {
    text += rule.action == Action::kDuplicate ? " after " : " for ";
    text += FormatDuration(rule.duration);
  }
  return rule.one_way ? text + " one-way" : text;
}

}  // namespace softrvt::net
