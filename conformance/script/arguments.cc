#include "conformance/script/arguments.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <sstream>

namespace softrvt::conformance {
namespace {

constexpr size_t kMaxExpressionLength = 400;  // which also bounds the recursion

class Evaluator {
 public:
  Evaluator(std::string_view text, const Variables& variables)
      : text_(text), rest_(text), variables_(variables) {}

  uint64_t Whole() {
    if (text_.size() > kMaxExpressionLength) Reject("too long");
    const uint64_t value = Union();
    if (!rest_.empty()) Reject("unexpected `" + std::string(rest_) + "`");
    return value;
  }

 private:
  [[noreturn]] void Reject(const std::string& why) const {
    throw ScriptError("in `" + std::string(text_) + "`: " + why);
  }

  bool Eat(std::string_view token) {
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  uint64_t Union() {
    uint64_t value = Shift();
    while (Eat("|")) value |= Shift();
    return value;
  }

  uint64_t Shift() {
    const uint64_t value = Sum();
    if (!Eat("<<")) return value;
    const uint64_t bits = Sum();
    if (bits > 63) Reject("a shift of more than 63 bits");
    return value << bits;
  }

  uint64_t Sum() {
    for (uint64_t value = Product();;) {
      if (Eat("+")) {
        value += Product();
      } else if (Eat("-")) {
        value -= Product();
      } else {
        return value;
      }
    }
  }

  uint64_t Product() {
    for (uint64_t value = Operand();;) {
      if (Eat("*")) {
        value *= Operand();
      } else if (Eat("/")) {
        const uint64_t divisor = Operand();
        if (divisor == 0) Reject("division by zero");
        value /= divisor;
      } else {
        return value;
      }
    }
  }

  uint64_t Operand() {
    if (Eat("-")) return -Operand();
    if (Eat("(")) {
      const uint64_t value = Union();
      if (!Eat(")")) Reject("a missing `)`");
      return value;
    }
    const std::string_view token = rest_.substr(0, rest_.find_first_of("+-*/<|()"));
    rest_.remove_prefix(token.size());
    if (token.empty()) Reject("a missing value");
    if (std::isdigit(static_cast<unsigned char>(token[0]))) return Number(token);
    const auto variable = variables_.find(std::string(token));
    if (variable == variables_.end()) Reject("`" + std::string(token) + "` has no value");
    return variable->second;
  }

  uint64_t Number(std::string_view token) const {
    static const std::map<std::string_view, double> kUnits = {
        {"K", 1 << 10}, {"M", 1 << 20}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}};
    const char* end = token.data() + token.size();
    const bool hex = token.starts_with("0x");
    uint64_t integer = 0;
    const auto whole = std::from_chars(token.data() + (hex ? 2 : 0), end, integer, hex ? 16 : 10);
    if (whole.ec == std::errc{} && whole.ptr == end) return integer;
    double real = 0;
    const auto unit = kUnits.find({std::from_chars(token.data(), end, real).ptr, end});
    if (unit == kUnits.end() || real > 1e9) Reject("`" + std::string(token) + "` is no number");
    return std::llround(real * unit->second);
  }

  std::string_view text_;
  std::string_view rest_;
  const Variables& variables_;
};

}  // namespace

uint64_t Evaluate(std::string_view expression, const Variables& variables) {
  return Evaluator(expression, variables).Whole();
}

const std::string& Arguments::Word() {
  if (statement_.words.size() != 1) throw ScriptError(statement_.command + " takes one word");
  word_used_ = true;
  return statement_.words[0];
}

std::optional<std::string> Arguments::Text(const std::string& name) {
  for (const auto& [key, value] : statement_.arguments) {
    if (key != name) continue;
    used_.insert(name);
    return value;
  }
  return std::nullopt;
}

std::optional<uint64_t> Arguments::Find(const std::string& name) {
  const auto text = Text(name);
  if (!text) return std::nullopt;
  return Evaluate(*text, variables_);
}

uint64_t Arguments::Require(const std::string& name) {
  if (const auto value = Find(name)) return *value;
  throw ScriptError("`" + name + "=` is missing");
}

std::vector<uint64_t> Arguments::List(const std::string& name, std::vector<uint64_t> otherwise) {
  const auto text = Text(name);
  if (!text) return otherwise;
  std::vector<uint64_t> values;
  std::istringstream items(*text);
  for (std::string item; std::getline(items, item, ',');) {
    values.push_back(Evaluate(item, variables_));
  }
  return values;
}

Variables Arguments::Rest() {
  Variables rest;
  for (const auto& [name, value] : statement_.arguments) {
    if (!used_.contains(name)) rest[name] = Require(name);
  }
  return rest;
}

void Arguments::CheckAllUsed() const {
  if (!word_used_ && !statement_.words.empty()) {
    throw ScriptError("unexpected `" + statement_.words[0] + "`");
  }
  std::set<std::string> seen;
  for (const auto& [name, value] : statement_.arguments) {
    if (!used_.contains(name)) throw ScriptError("`" + name + "=` has no meaning here");
    if (!seen.insert(name).second) throw ScriptError("`" + name + "=` is given twice");
  }
}

}  // namespace softrvt::conformance
