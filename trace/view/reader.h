#pragma once

#include <istream>

#include "trace/view/event.h"

namespace softrvt::trace {

inline constexpr uint64_t kMaxTraceBytes = 256 << 20;  // of all the files that are read together
inline constexpr size_t kMaxLineBytes = 1 << 20;

// Reads any number of files into one trace. A host whose name an earlier file used is renamed.
class Reader {
 public:
  // Both return a message that names the file and line at fault, or "". A file that was cut off
  // is read up to the cut, with a warning.
  std::string ReadFile(const std::string& path);
  std::string Read(std::istream& input, const std::string& name);

  const Trace& trace() const { return trace_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  void MergeFile(size_t first_event);

  Trace trace_;
  std::set<std::string_view> hosts_;
  std::vector<std::string> warnings_;
  uint64_t bytes_ = 0;
};

}  // namespace softrvt::trace
