#include "net/fault/rule.h"

#include <algorithm>
#include <vector>

#include "net/fault/text.h"
#include "net/fault/units.h"

namespace softrvt::net {
namespace {

std::vector<std::string> SplitWords(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find_first_of(" \t\r\n:"));
    if (!word.empty()) words.emplace_back(word);
    text.remove_prefix(std::min(text.size(), word.size() + 1));
  }
  return words;
}

std::optional<uint64_t> ParseOrdinal(std::string_view word) {
  for (const std::string_view suffix : {"st", "nd", "rd", "th"}) {
    if (word.ends_with(suffix)) word.remove_suffix(2);
  }
  const std::optional<uint64_t> ordinal = ParseCount(word);
  return ordinal == 0 ? std::nullopt : ordinal;
}

std::string FormatOrdinal(uint64_t ordinal) {
  const uint64_t digit = ordinal / 10 % 10 == 1 ? 0 : ordinal % 10;
  return std::to_string(ordinal) + (digit == 1   ? "st"
                                    : digit == 2 ? "nd"
                                    : digit == 3 ? "rd"
                                                 : "th");
}

// Each step takes the words that it knows. One that returns false has set the error.
class RuleParser {
 public:
  RuleParser(std::string_view text, RuleScope scope, std::string& error)
      : words_(SplitWords(text)), scope_(scope), error_(error) {}

  std::optional<Rule> Parse() {
    if (!TakeAction() || !TakeOrdinals() || !TakeKind()) return std::nullopt;
    while (next_ < words_.size()) {
      if (!TakeClause()) return std::nullopt;
    }
    if (rule_.action == Action::kHold && rule_.duration.count() == 0) {
      Expected("how long to hold it, such as 'for 5ms'");
      return std::nullopt;
    }
    return rule_;
  }

 private:
  std::string Peek(size_t ahead = 0) const {
    return next_ + ahead < words_.size() ? Lower(words_[next_ + ahead]) : "";
  }

  bool Take(std::string_view word) {
    if (Peek() != word) return false;
    ++next_;
    return true;
  }

  bool Expected(const std::string& what) {
    error_ = "expected " + what;
    if (next_ < words_.size()) error_ += ", not '" + words_[next_] + "'";
    return false;
  }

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
      return Expected("drop, corrupt, duplicate, hold, reorder or cut, as in 'drop 2nd ack'");
    }
    return true;
  }

  bool TakeOrdinals() {
    Take("the");
    const std::string word = Peek();
    if (Take("every")) {
      rule_.last = Rule::kEndless;
    } else if (word[0] >= '0' && word[0] <= '9') {
      const size_t dots = word.find("..");
      const std::string end = dots == word.npos ? word : word.substr(dots + 2);
      const auto first = ParseOrdinal(word.substr(0, dots));
      const auto last = end.empty() ? Rule::kEndless : ParseOrdinal(end);
      if (!first || last < first) return Expected("a place such as 2nd, 2nd..5th, 3rd.. or every");
      rule_.first = *first;
      rule_.last = *last;
      ++next_;
    } else {
      Take("first");
    }
    rule_.final_only = Take("last") || Take("final");
    return true;
  }

  // A name's hyphens may be written as blanks, so the longest match wins.
  bool TakeKind() {
    size_t longest = 0;
    std::string phrase;
    std::string known = "packet";
    for (size_t count = 1; count <= 3; ++count) {
      phrase += (count > 1 ? "-" : "") + Peek(count - 1);
      std::ranges::replace(phrase, '_', '-');
      if (phrase == "tid-data") phrase = Name(rvt::PacketKind::kTidWriteData);
      for (int i = 0; i < rvt::kPacketKinds; ++i) {
        const auto kind = static_cast<rvt::PacketKind>(i);
        if (count == 1) known.append(", ").append(Name(kind));
        if (phrase != Name(kind)) continue;
        rule_.kind = kind;
        longest = count;
      }
    }
    next_ += longest;
    return Take("packet") || rule_.kind || Expected("a kind of packet (" + known + ")");
  }

  bool TakeClause() {
    using enum Action;
    const Action action = rule_.action;
    if ((action == kHold || action == kCut) && Take("for")) return TakeDuration();
    if (action == kDuplicate && Take("after")) return TakeDuration();
    if (action == kCut && Take("one-way")) return rule_.one_way = true;
    if (Take("on")) return TakeNumber("qp", rule_.qp_ordinal);
    if (Take("of")) return TakeNumber("request", rule_.work_ordinal);
    if (Take("at")) return TakeNumber("offset", rule_.offset);
    if (scope_ == RuleScope::kSimulator && Take("from")) {
      if (next_ == words_.size()) return Expected("a host's name");
      rule_.host = words_[next_++];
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

  bool TakeDuration() {
    for (const size_t count : {2, 1}) {  // "5 ms", "5ms"
      const auto duration = ParseDuration(count == 1 ? Peek() : Peek() + " " + Peek(1));
      if (!duration || next_ + count > words_.size()) continue;
      rule_.duration = *duration;
      next_ += count;
      return true;
    }
    return Expected(kDurationSyntax);
  }

  bool TakeNumber(const std::string& noun, std::optional<uint64_t>& number) {
    if (!Take(noun)) return Expected("'" + noun + "'");
    number = ParseCount(Peek());
    if (!number) return Expected(kCountSyntax);
    ++next_;
    return true;
  }

  const std::vector<std::string> words_;
  const RuleScope scope_;
  std::string& error_;
  size_t next_ = 0;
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
  return RuleParser(text, scope, error).Parse();
}

std::string FormatRule(const Rule& rule) {
  std::string text = Name(rule.action);
  text += rule.action == Action::kCut ? " after " : " ";
  if (rule.first == 1 && rule.last == Rule::kEndless) {
    text += "every";
  } else {
    text += FormatOrdinal(rule.first);
    if (rule.last != rule.first) text += "..";
    if (rule.last != rule.first && rule.last != Rule::kEndless) text += FormatOrdinal(rule.last);
  }
  text += rule.final_only ? " final " : " ";
  text += rule.kind ? Name(*rule.kind) : "packet";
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
