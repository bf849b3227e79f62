// Evaluates the arguments of a statement.
#pragma once

#include <cstdint>
#include <optional>
#include <set>

#include "conformance/script/script.h"

namespace softrvt::conformance {

using Variables = std::map<std::string, uint64_t>;

// Integers modulo 2^64, with C's + - * / << | and parentheses. K and M multiply by 2^10 and 2^20;
// us, ms and s give nanoseconds. Everything in this file throws ScriptError.
uint64_t Evaluate(std::string_view expression, const Variables& variables);

// Remembers what was asked for, so that a misspelt check is an error instead of no check.
class Arguments {
 public:
  Arguments(const Statement& statement, const Variables& variables)
      : statement_(statement), variables_(variables) {}

  const Statement& statement() const { return statement_; }
  const std::string& Word();  // the one word after the command

  std::optional<std::string> Text(const std::string& name);
  std::optional<uint64_t> Find(const std::string& name);
  uint64_t Get(const std::string& name, uint64_t otherwise) {
    return Find(name).value_or(otherwise);
  }
  uint64_t Require(const std::string& name);
  std::vector<uint64_t> List(const std::string& name, std::vector<uint64_t> otherwise);
  Variables Rest();  // all that have not been asked for

  void CheckAllUsed() const;

 private:
  const Statement& statement_;
  const Variables& variables_;
  std::set<std::string> used_;
  bool word_used_ = false;
};

}  // namespace softrvt::conformance
