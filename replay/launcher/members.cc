#include "replay/launcher/members.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <string>

#include "absl/strings/str_format.h"
#include "replay/job/schedule.h"

namespace softrvt::replay {
namespace {

bool HasEnded(int pidfd, int timeout_ms) {
  pollfd descriptor = {pidfd, POLLIN};
  return pidfd < 0 || poll(&descriptor, 1, timeout_ms) == 1;
}

std::string Read(int directory, const std::string& path) {
  std::string text(1024, '\0');
  const int fd = openat(directory, path.c_str(), O_RDONLY | O_CLOEXEC);
  text.resize(std::max<ssize_t>(read(fd, text.data(), text.size()), 0));
  close(fd);
  return text;
}

// A main thread stays as a zombie while others run, and a traced one until its tracer has looked.
bool ThreadHasEnded(pid_t pid, pid_t tid) {
  if (tgkill(pid, tid, 0) != 0) return true;
  const std::string status = Read(AT_FDCWD, absl::StrFormat("/proc/%d/task/%d/stat", pid, tid));
  return status.empty() || status.substr(status.rfind(')')).starts_with(") Z");
}

}  // namespace

void Members::AddDescriptors(std::vector<pollfd>& descriptors) const {
  for (const auto& [process, pidfd] : pidfds_) descriptors.push_back({pidfd, POLLIN});
}

bool Members::IsDead(int process) const {
  const auto entry = pidfds_.find(process);
  return entry != pidfds_.end() && HasEnded(entry->second, 0);
}

void Members::WatchNewProcesses() {
  for (const Process& process : job_.processes.all()) {
    const int index = job_.processes.IndexOf(process);
    if (process.used && !pidfds_.contains(index)) {
      pidfds_[index] = static_cast<int>(syscall(SYS_pidfd_open, process.pid, 0));
    }
  }
}

bool Members::RemoveDeadProcess() {
  constexpr int kLongestDeathMs = 60'000;  // such as of one that a debugger holds
  for (const auto& [process, pidfd] : pidfds_) {
    if (!HasEnded(pidfd, job_.processes[process].doomed ? kLongestDeathMs : 0)) continue;
    // A debugger hears of the death first, and the parent only when that has looked.
    for (int waited = 0; job_.debuggable && IsTraced(process) && waited < kLongestDeathMs;
         ++waited) {
      usleep(1000);
    }
    // The pidfd is readable a moment before the parent has its signal, under a lock that this
    // takes.
    getpriority(PRIO_PGRP, 0);
    close(pidfd);
    RemoveProcess(job_, process);
    pidfds_.erase(int{process});
    return true;
  }
  return false;
}

// The job's own /proc would not show a tracer from outside its namespace.
bool Members::IsTraced(int process) const {
  const std::string status = Read(proc_, absl::StrFormat("%d/status", PidForUser(process)));
  return !status.empty() && status.find("\nTracerPid:\t0\n") == status.npos;
}

void Members::Settle() {
  WatchNewProcesses();
  bool changed = false;
  for (Thread& thread : job_.threads.all()) {
    if (!thread.used || !thread.exiting) continue;
    while (!ThreadHasEnded(job_.processes[thread.process].pid, thread.tid)) usleep(20);
    RemoveThread(job_, thread);
    changed = true;
  }
  while (RemoveDeadProcess()) changed = true;
  if (!changed) return;
  NoteProgress(job_);
  Stir(job_, kSignals | kDescriptors);
}

void Members::Admit(pid_t pid) {
  const std::span known = job_.processes.all();
  const auto old = std::ranges::find_if(
      known, [&](const Process& each) { return each.used && each.pid == pid; });
  Process* const process = old != known.end() ? &*old : AddProcess(job_, kNobody);
  if (!process) return;
  process->pid = pid;
  process->uncontrolled = false;
  const int index = job_.processes.IndexOf(*process);
  if (Thread* thread = AddThread(job_, index, job_.seed ^ ++job_.serial)) thread->tid = pid;
  WatchNewProcesses();
}

void Members::KillAll() {
  WatchNewProcesses();
  for (const auto& [process, pidfd] : pidfds_) syscall(SYS_pidfd_send_signal, pidfd, SIGKILL, 0, 0);
  for (const auto& [process, pidfd] : pidfds_) HasEnded(pidfd, 1000);
}

pid_t Members::PidForUser(int process) const {
  const std::string info = Read(proc_, absl::StrFormat("self/fdinfo/%d", pidfds_.at(process)));
  const size_t label = info.find("\nPid:");
  return label == info.npos ? job_.processes[process].pid : std::atoi(&info[label + 5]);
}

}  // namespace softrvt::replay
