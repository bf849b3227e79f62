// Gathers what each process's Recorder left in a directory into the files that the user named.
#pragma once

#include <string>
#include <vector>

namespace softrvt::trace {

// An empty path is not wanted.
struct Outputs {
  std::string stats;  // one JSON line for each process is appended, oldest first
  std::string pcap;   // replaced
  std::string trace;  // replaced
};

// Returns a sentence for each thing that went wrong, having done all the rest.
std::vector<std::string> Collect(const std::string& directory, const Outputs& outputs);

// The indices, among the first `rules` of the fault plan, of those that fired in no process.
std::vector<size_t> UnfiredRules(const std::string& directory, size_t rules);

}  // namespace softrvt::trace
