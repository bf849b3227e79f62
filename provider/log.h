// The provider's messages, which go to stderr and keep errno.
#pragma once

namespace softrvt::provider {

// For a fault in the set-up, which an errno alone would leave the user to guess.
[[gnu::format(printf, 1, 2)]] void Warn(const char* format, ...);

// Returns `error`, sets errno to it, and gives the reason if the user asked for explanations.
[[gnu::format(printf, 2, 3), gnu::cold]] int Refuse(int error, const char* format, ...);
[[gnu::format(printf, 1, 2)]] void Explain(const char* format, ...);  // likewise
void ExplainRefusals(bool explain);

}  // namespace softrvt::provider
