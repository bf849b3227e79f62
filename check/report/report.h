// The launcher's side of --check: it follows the journals of every process of a run.
#pragma once

#include <array>
#include <map>
#include <span>

#include "check/journal.h"
#include "check/report/suppressions.h"
#include "check/report/symbolize.h"

namespace softrvt::check {

inline constexpr int kExitErrorFound = 66;

// One line of a --check-report file, without the newline.
std::string ToJson(const Finding& finding);

class Report {
 public:
  // `path` may be empty. Findings are added to it, so several runs can share one file.
  Report(std::string directory, std::string path, Suppressions suppressions);

  const std::string& write_error() const { return write_error_; }  // empty if there was none

  // Prints each new finding on stderr. Call it now and then, since a faulty program may well hang,
  // and once more when the program has ended.
  void Update();

  // Prints the unused suppressions and the count. Returns what the launcher should exit with.
  int Finish(int program_status) const;

 private:
  void Publish(Finding finding);
  void Write(std::span<const Finding> findings);

  std::string directory_;
  std::string path_;
  Suppressions suppressions_;
  Symbolizer symbolizer_;
  std::map<std::string, JournalReader> journals_;
  std::array<int, kKinds> counts_{};
  int suppressed_ = 0;
  std::string write_error_;
};

}  // namespace softrvt::check
