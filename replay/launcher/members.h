// The kernel's side of a job's processes: who has died, and what the user would call them.
#pragma once

#include <poll.h>

#include <map>
#include <vector>

#include "replay/job/job.h"

namespace softrvt::replay {

class Members {
 public:
  // `proc` is a descriptor of /proc as the user sees it.
  Members(Job& job, int proc) : job_(job), proc_(proc) {}

  // These two are safe without the token.
  void AddDescriptors(std::vector<pollfd>& descriptors) const;  // readable after a death
  bool IsDead(int process) const;

  void WatchNewProcesses();
  // Waits for the deaths that have begun, and brings the tables up to date. Nothing that a death
  // causes, such as SIGCHLD or the end of a pipe, is then still to come.
  void Settle();
  // Gives a place to a process that an uncontrolled program has started or become.
  void Admit(pid_t pid);
  void KillAll();

  pid_t PidForUser(int process) const;

 private:
  bool RemoveDeadProcess();
  bool IsTraced(int process) const;

  Job& job_;
  const int proc_;
  std::map<int, int> pidfds_;  // by index in the job's table
};

}  // namespace softrvt::replay
