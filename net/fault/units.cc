#include "net/fault/units.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "net/fault/text.h"

namespace softrvt::net {
namespace {

struct Unit {
  std::string_view name;
  uint64_t scale;
};

constexpr uint64_t kSecond = 1'000'000'000;
constexpr Unit kTimeUnits[] = {
    {"ns", 1},      {"us", 1000},          {"µs", 1000},         {"ms", 1'000'000},
    {"s", kSecond}, {"min", 60 * kSecond}, {"h", 3600 * kSecond}};
constexpr Unit kSizeUnits[] = {{"", 1},          {"b", 1},        {"k", 1 << 10},  {"kb", 1 << 10},
                               {"kib", 1 << 10}, {"m", 1 << 20},  {"mb", 1 << 20}, {"mib", 1 << 20},
                               {"g", 1 << 30},   {"gb", 1 << 30}, {"gib", 1 << 30}};
constexpr Unit kRateUnits[] = {
    {"bit/s", 1}, {"kbit/s", 1000}, {"mbit/s", 1'000'000}, {"gbit/s", 1'000'000'000},
    {"bps", 1},   {"kbps", 1000},   {"mbps", 1'000'000},   {"gbps", 1'000'000'000}};

struct Quantity {
  double number = 0;
  std::string unit;  // in lower case
};

std::optional<Quantity> SplitQuantity(std::string_view text) {
  text = Trim(text);
  Quantity quantity;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), quantity.number);
  if (error != std::errc() || !std::isfinite(quantity.number) || std::signbit(quantity.number)) {
    return std::nullopt;
  }
  quantity.unit = Lower(Trim({rest, text.end()}));
  return quantity;
}

// Values stay below 2^53, so a double holds them exactly.
std::optional<uint64_t> ParseScaled(std::string_view text, std::span<const Unit> units,
                                    uint64_t limit) {
  const std::optional<Quantity> quantity = SplitQuantity(text);
  if (!quantity) return std::nullopt;
  if (quantity->number == 0 && quantity->unit.empty()) return 0;
  const auto unit = std::ranges::find(units, quantity->unit, &Unit::name);
  if (unit == units.end()) return std::nullopt;
  const double value = quantity->number * static_cast<double>(unit->scale);
  const bool splits_the_least_unit = unit->scale == 1 && value != std::floor(value);
  if (value > static_cast<double>(limit) || splits_the_least_unit) return std::nullopt;
  return std::llround(value);
}

// `names` are those of successive powers of 1000.
std::string FormatThousands(uint64_t value, const std::array<const char*, 4>& names) {
  size_t power = 0;
  for (; value != 0 && value % 1000 == 0 && power + 1 < names.size(); ++power) value /= 1000;
  return std::to_string(value) + names[power];
}

std::string Shortest(double number) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), number).ptr};
}

}  // namespace

std::optional<uint64_t> ParseCount(std::string_view text) {
  text = Trim(text);
  const bool hex = text.starts_with("0x") || text.starts_with("0X");
  if (hex) text.remove_prefix(2);
  uint64_t count = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), count, hex ? 16 : 10);
  if (error != std::errc() || rest != text.end()) return std::nullopt;
  return count;
}

std::optional<Range> ParseRange(std::string_view text, std::string_view separator) {
  const size_t middle = text.find(separator);
  if (middle == text.npos) return std::nullopt;
  const std::optional<uint64_t> first = ParseCount(text.substr(0, middle));
  const std::optional<uint64_t> last = ParseCount(text.substr(middle + separator.size()));
  if (!first || !last || *first > *last) return std::nullopt;
  return Range{*first, *last};
}

std::optional<double> ParseProbability(std::string_view text) {
  const std::optional<Quantity> quantity = SplitQuantity(text);
  if (!quantity || !(quantity->unit.empty() || quantity->unit == "%")) return std::nullopt;
  const double probability = quantity->unit.empty() ? quantity->number : quantity->number / 100;
  if (probability > 1) return std::nullopt;
  return probability;
}

std::optional<rvt::Duration> ParseDuration(std::string_view text) {
  const auto nanoseconds = ParseScaled(text, kTimeUnits, kSecond * 86400 * 100);
  if (!nanoseconds) return std::nullopt;
  return rvt::Duration(*nanoseconds);
}

std::optional<uint64_t> ParseSize(std::string_view text) {
  return ParseScaled(text, kSizeUnits, uint64_t{1} << 50);
}

std::optional<uint64_t> ParseRate(std::string_view text) {
  return ParseScaled(text, kRateUnits, uint64_t{1} << 50);
}

std::string FormatProbability(double probability) {
  std::string percent = Shortest(std::round(probability * 1e6) / 1e4) + "%";
  return ParseProbability(percent) == probability ? percent : Shortest(probability);
}

std::string FormatDuration(rvt::Duration duration) {
  return FormatThousands(duration.count(), {"ns", "us", "ms", "s"});
}

std::string FormatRate(uint64_t bits_per_second) {
  return FormatThousands(bits_per_second, {"bit/s", "kbit/s", "Mbit/s", "Gbit/s"});
}

}  // namespace softrvt::net
