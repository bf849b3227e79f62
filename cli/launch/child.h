// Starts the user's program so that the launcher shows as little as possible.
#pragma once

#include <signal.h>

#include <functional>
#include <string>
#include <vector>

namespace softrvt::cli {

using ProgramLine = std::vector<std::string>;

// Replaces this process, or else says why not and exits as a shell would.
[[noreturn]] void Execute(const ProgramLine& line);

struct Ending {
  int status = 0;  // as a shell gives it: 128 + N after signal N
  int signal = 0;
};

// Runs programs as children. From its construction, signals to the launcher go to the program
// instead, so that the launcher lives to collect the output.
class Supervisor {
 public:
  Supervisor();

  // Calls `start`, which must not return, in a child. Returns once that and its descendants have
  // ended, or a short while after the child. Calls `tick` about ten times a second meanwhile.
  Ending Run(const std::function<void()>& start, const std::function<void()>& tick);

  // Whether someone has asked the launcher to stop.
  bool interrupted() const;
  bool has_stragglers() const { return has_stragglers_; }

  // Ends the launcher by the program's signal, if it had one. Otherwise returns its status.
  static int Mirror(const Ending& ending);

 private:
  int AwaitSignal();
  void AwaitDescendants();

  sigset_t watched_;
  sigset_t original_mask_;
  sighandler_t original_child_handler_;
  bool interrupted_ = false;
  bool has_stragglers_ = false;
};

}  // namespace softrvt::cli
