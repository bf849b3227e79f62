// Carries findings from a process to the launcher in a mapped file, so that they outlast a crash
// and need no descriptor, disk space or flush once the file is made.
#pragma once

#include <memory>

#include "check/finding.h"

namespace softrvt::check {

inline constexpr std::string_view kJournalSuffix = ".findings";

struct JournalFile;

class JournalWriter {
 public:
  // Makes a new file in `directory`. Null, with errno set, if that fails.
  static std::unique_ptr<JournalWriter> Create(const std::string& directory);
  JournalWriter(const JournalWriter&) = delete;
  ~JournalWriter();

  // False if the file is full. The reader still learns if that cost it an error.
  bool Append(const Finding& finding);

 private:
  explicit JournalWriter(JournalFile* file) : file_(file) {}

  JournalFile* file_;
};

// Follows a file while its writer runs.
class JournalReader {
 public:
  explicit JournalReader(std::string path) : path_(std::move(path)) {}

  std::vector<Finding> ReadNew();
  bool lost_error() const { return lost_error_; }  // as of the last ReadNew

 private:
  std::string path_;
  uint64_t consumed_ = 0;
  bool lost_error_ = false;
};

}  // namespace softrvt::check
