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

}  // namespace softrvt::trace
