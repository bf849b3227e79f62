#include "replay/launcher/report.h"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/str_format.h"

namespace softrvt::replay {
namespace {

std::string NameOf(const Process& process, const Thread& thread) {
  if (thread.tid == process.pid) return "the main thread";
  std::string name;
  std::getline(std::ifstream(absl::StrFormat("/proc/%d/task/%d/comm", process.pid, thread.tid)),
               name);
  const bool has_own_name = !name.empty() && name != process.name.data();
  return absl::StrFormat("thread %d%s", thread.tid, has_own_name ? " (" + name + ")" : "");
}

// Such as "pipe" or "socket", without the inode number, which differs from run to run.
std::string KindOfDescriptor(const Process& process, int fd) {
  std::error_code ignored;
  const std::string target =
      std::filesystem::read_symlink(absl::StrFormat("/proc/%d/fd/%d", process.pid, fd), ignored);
  if (target.starts_with("anon_inode:[")) return target.substr(12, target.size() - 13);
  return target.substr(0, target.find(":["));
}

std::string DescribeWait(const Job& job, const Process& process, const Thread& thread) {
  if (process.stopped) return "is stopped by SIGSTOP";
  if (thread.events == kDelivery) return absl::StrFormat("polls in %s", thread.call.data());
  if (thread.events == 0) return "can run";
  std::string text = absl::StrFormat("waits in %s", thread.call.data());
  if (thread.futex)
    text += absl::StrFormat(" at %#x (a lock, a condition or a join)", thread.futex);
  if (thread.descriptor >= 0) {
    text += absl::StrFormat(" on descriptor %d (%s)", thread.descriptor,
                            KindOfDescriptor(process, thread.descriptor));
  }
  if (thread.due != kNever && thread.due > job.now) text += ", until " + Seconds(thread.due);
  return text;
}

}  // namespace

void Say(const std::string& message, int output) {
  const std::string line = "softrvt: " + message + "\n";
  [[maybe_unused]] const ssize_t written = write(output, line.data(), line.size());
}

std::string Seconds(Nanos time) {
  return absl::StrFormat("%d.%06d s", time / kSecond, time % kSecond / kMicrosecond);
}

std::string Describe(const Process& process) {
  return absl::StrFormat("%s[%d]", process.name[0] ? process.name.data() : "the program",
                         process.pid);
}

std::string Describe(const Notice& notice) {
  const std::string program = notice.program.data(), subject = notice.subject.data();
  const std::string may_differ = " This run may not repeat.";
  switch (notice.kind) {
    case Notice::kStaticProgram:
      return subject +
             " is static or not 64-bit, so it runs in real time, beyond the control of "
             "--virtual." +
             may_differ;
    case Notice::kPrivilegedProgram:
      return subject +
             " is setuid, setgid or has file capabilities, so it runs in real time, "
             "beyond the control of --virtual." +
             may_differ;
    case Notice::kRefusedCall:
      return program + " calls " + subject + ", which --virtual cannot control. The call fails.";
    case Notice::kUncontrolledCall:
      return program + " calls " + subject +
             ", which --virtual does not control. If it blocks, "
             "it holds up the whole job." +
             may_differ;
    case Notice::kOutsideAddress:
      return program + " connects to " + subject +
             ", which is outside the job. --virtual cuts "
             "off other hosts where it can, and cannot repeat what they answer.";
    case Notice::kOutsideInput:
      return program + " waits for " + subject +
             ", which comes from outside the job in real "
             "time. If any comes, this run may not repeat; redirect it from a file or /dev/null.";
    case Notice::kOutsidePeer:
      return program + " wants " + subject +
             ", which is outside the job. With --virtual, one "
             "`softrvt run` must start both ends of a connection.";
    case Notice::kCountingSpin:
      return program + " loops at " + subject +
             " with no system call, and changes something in "
             "each lap, as a spin that counts does. It was interrupted so that others can run." +
             may_differ + " A sched_yield() in the loop would make it.";
    case Notice::kRealClock:
      return "this system does not let --virtual take over " + subject + ", so " + program +
             " can see real time." + may_differ;
    case Notice::kDebugger:
      return program +
             " calls ptrace, which cannot work inside a job under --virtual. Start the "
             "program itself with --pause-at 0s, and attach the debugger from outside.";
    case Notice::kTableFull:
    case Notice::kKinds:
      break;
  }
  return program + " has more " + subject + " than --virtual has room for.";
}

std::string DescribeWaits(Job& job, const Process& process, const std::string& last_words) {
  std::string text = "\n  " + Describe(process);
  for (const Thread& thread : job.threads.all()) {
    if (thread.used && !thread.device && &job.processes[thread.process] == &process) {
      text += "\n    " + NameOf(process, thread) + " " + DescribeWait(job, process, thread);
    }
  }
  std::istringstream lines(last_words);
  for (std::string line; std::getline(lines, line);) text += "\n    " + line;
  return text;
}

}  // namespace softrvt::replay
