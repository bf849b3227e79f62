#include "net/fault/words.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "net/fault/text.h"
#include "net/fault/units.h"

namespace softrvt::net {
namespace {

constexpr size_t kLongestMisspelling = 40;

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

// How many letters must be added, removed or changed.
size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t changed = std::exchange(diagonal, row[i]) + (letter != to[i - 1]);
      row[i] = std::min({changed, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

Words::Words(std::string_view text, std::string& error) : words_(SplitWords(text)), error_(error) {}

std::string Words::Peek(size_t ahead) const {
  return next_ + ahead < words_.size() ? Lower(words_[next_ + ahead]) : "";
}

void Words::Skip(size_t count) {
  next_ += count;
  if (count > 0) tried_.clear();
}

std::string Words::TakeAny() {
  Skip(1);
  return words_[next_ - 1];
}

bool Words::Take(std::string_view word) {
  const bool fits = Peek() == Lower(word);
  if (!fits) tried_.emplace_back(word);
  Skip(fits);
  return fits;
}

bool Words::Expected(const std::string& what) {
  error_ = "expected " + what;
  if (at_end()) return false;
  error_ += ", not '" + words_[next_] + "'";
  const std::string given = Peek();
  if (tried_.empty() || given.size() > kLongestMisspelling) return false;
  const auto distance = [&](const std::string& word) { return EditDistance(given, Lower(word)); };
  const std::string& nearest = *std::ranges::min_element(tried_, {}, distance);
  if (2 * distance(nearest) <= std::max(given.size(), nearest.size())) {
    error_ += "; did you mean '" + nearest + "'?";
  }
  return false;
}

bool Words::TakeDuration(rvt::Duration& duration) {
  for (const size_t count : {2, 1}) {  // "5 ms", "5ms"
    const auto parsed = ParseDuration(count == 1 ? Peek() : Peek() + " " + Peek(1));
    if (!parsed || next_ + count > words_.size()) continue;
    duration = *parsed;
    Skip(count);
    return true;
  }
  return Expected(kDurationSyntax);
}

bool Words::TakeOrdinals(uint64_t& first, uint64_t& last) {
  Take("the");
  const std::string word = Peek();
  if (Take("every")) {
    last = Rule::kEndless;
  } else if (word[0] >= '0' && word[0] <= '9') {
    const size_t dots = word.find("..");
    const std::string end = dots == word.npos ? word : word.substr(dots + 2);
    const auto from = ParseOrdinal(word.substr(0, dots));
    const auto to = end.empty() ? Rule::kEndless : ParseOrdinal(end);
    if (!from || to < from) return Expected("a place such as 2nd, 2nd..5th, 3rd.. or every");
    first = *from;
    last = *to;
    Skip(1);
  } else {
    Take("first");
  }
  return true;
}

bool Words::TakePackets(Rule& rule) {
  if (!TakeOrdinals(rule.first, rule.last)) return false;
  rule.final_only = Take("last") || Take("final");
  return TakeKind(rule);
}

// A name's hyphens may be written as blanks, so the longest match wins.
bool Words::TakeKind(Rule& rule) {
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
      if (count == 1) tried_.emplace_back(Name(kind));
      if (phrase != Name(kind)) continue;
      rule.kind = kind;
      longest = count;
    }
  }
  Skip(longest);
  return Take("packet") || rule.kind || Expected("a kind of packet (" + known + ")");
}

std::string FormatOrdinals(uint64_t first, uint64_t last) {
  if (last == Rule::kEndless) return first == 1 ? "every" : FormatOrdinal(first) + "..";
  return FormatOrdinal(first) + (last == first ? "" : ".." + FormatOrdinal(last));
}

std::string FormatPackets(const Rule& rule) {
  return FormatOrdinals(rule.first, rule.last) + (rule.final_only ? " final " : " ") +
         (rule.kind ? Name(*rule.kind) : "packet");
}

}  // namespace softrvt::net
