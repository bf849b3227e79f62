// The words of a rule, for the parsers of its kinds.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "net/fault/rule.h"

namespace softrvt::net {

// Each Take moves past the words that it knows. Whatever returns false from Expected has set the
// error. Letter case does not matter.
class Words {
 public:
  Words(std::string_view text, std::string& error);

  bool at_end() const { return next_ == words_.size(); }
  std::string Peek(size_t ahead = 0) const;  // in lower case; "" past the end
  std::string TakeAny();                     // as it was written
  bool Take(std::string_view word);

  bool TakeDuration(rvt::Duration& duration);
  bool TakeOrdinals(uint64_t& first, uint64_t& last);  // "2nd", "2nd..5th", "every" or nothing
  bool TakePackets(Rule& rule);                        // "3rd last tid-write-data"

  // Also suggests the nearest of the words that would have fitted here.
  bool Expected(const std::string& what);

 private:
  bool TakeKind(Rule& rule);
  void Skip(size_t count);

  std::vector<std::string> words_;
  std::string& error_;
  size_t next_ = 0;
  std::vector<std::string> tried_;  // for the next word
};

std::string FormatOrdinals(uint64_t first, uint64_t last);
std::string FormatPackets(const Rule& rule);

// The rest of a rule about packets.
std::optional<Rule> ParseRule(Words& words, RuleScope scope);

}  // namespace softrvt::net
