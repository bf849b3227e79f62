// The launcher's side of --check: it follows the journals of every process of a run.
#pragma once

#include <map>

#include "check/journal.h"

namespace softrvt::check {

inline constexpr int kExitErrorFound = 66;

// One line of a --check-report file, without the newline.
std::string ToJson(const Finding& finding);

class Report {
 public:
  // `json_path` may be empty. Findings are appended to it, so several runs can share one file.
  Report(std::string directory, std::string json_path);

  // Prints each new finding on stderr. Call it now and then, since a faulty program may well hang,
  // and once more when the program has ended.
  void Update();

  // What the launcher should exit with, given the program's own status.
  int ExitStatus(int program_status) const;

 private:
  void Publish(Finding finding);
  void AppendJson(std::string_view text);

  std::string directory_;
  std::string json_path_;
  std::map<std::string, JournalReader> journals_;
  bool write_failed_ = false;
};

}  // namespace softrvt::check
