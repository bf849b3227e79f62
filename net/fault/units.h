// Quantities as people write them. Each parser takes the whole text, and is empty if it is wrong.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rvt/types.h"

namespace softrvt::net {

// What to say was expected when a parser refuses.
inline constexpr const char* kProbabilitySyntax = "a probability such as 2% or 0.02";
inline constexpr const char* kDurationSyntax = "a duration such as 200us, 5ms or 1.5s";
inline constexpr const char* kSizeSyntax = "a size such as 4096, 64KiB or 1.5MiB";
inline constexpr const char* kRateSyntax = "a rate such as 100Mbit/s or 25Gbit/s";
inline constexpr const char* kCountSyntax = "a whole number such as 7 or 0xfffff0";
inline constexpr const char* kRangeSyntax = "a range such as 1..100";

struct Range {
  uint64_t first = 0;
  uint64_t last = 0;  // not below `first`
};

std::optional<uint64_t> ParseCount(std::string_view text);
std::optional<Range> ParseRange(std::string_view text, std::string_view separator = "..");
std::optional<double> ParseProbability(std::string_view text);
std::optional<rvt::Duration> ParseDuration(std::string_view text);  // at most 100 days
std::optional<uint64_t> ParseSize(std::string_view text);           // K, M and G are powers of 1024
std::optional<uint64_t> ParseRate(std::string_view text);           // in bits a second

// These lose nothing: the parsers give the same value back.
std::string FormatProbability(double probability);
std::string FormatDuration(rvt::Duration duration);
std::string FormatRate(uint64_t bits_per_second);

}  // namespace softrvt::net
