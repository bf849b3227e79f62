#include "cli/run/request.h"

namespace softrvt::cli {

std::string CommandFor(const Request& request, const std::string& option_words, uint64_t seed) {
  std::string command = "softrvt run";
  if (request.isolate) command += " --isolate";
  command += option_words;
  if (request.timeout) command += " --timeout " + net::FormatDuration(*request.timeout);
  if (request.verify) command += " --verify";
  command += " --seed " + std::to_string(seed) + " --";
  for (const std::string& word : request.program) command += " " + ShellQuote(word);
  return command;
}

}  // namespace softrvt::cli
