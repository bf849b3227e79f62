#include "replay/launcher/isolation.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/personality.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace softrvt::replay {
namespace {

constexpr int kPids = CLONE_NEWPID | CLONE_NEWNS;

bool MountProc() {
  return mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0 &&
         mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) == 0;
}

template <typename Trial>
bool WorksInAChild(Trial trial) {
  const pid_t child = fork();
  if (child == 0) _exit(trial() ? 0 : 1);
  int status = 1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

Isolation Isolate(bool private_network) {
  Isolation isolation = {.network = private_network};
  isolation.addresses = personality(personality(0xffffffff) | ADDR_NO_RANDOMIZE) != -1;
  // There is no way back out of a namespace, and a container may allow one step and refuse the
  // next.
  isolation.pids = WorksInAChild([] { return unshare(kPids) == 0 && WorksInAChild(MountProc); }) &&
                   unshare(kPids) == 0;
  return isolation;
}

bool SettleIn(const Isolation& isolation, uint64_t seed) {
  if (isolation.pids) {
    if (!MountProc()) return false;
    // Programs name their files in /tmp and /dev/shm by PID, and a sweep runs neighbouring seeds
    // side by side.
    std::ofstream("/proc/sys/kernel/ns_last_pid") << 999 + seed % 100 * 300;
  }
  if (geteuid() != 0) {
    // A process may open the descriptors only of one that has no more rights than itself.
    __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
    syscall(SYS_capset, &header, none);
  }
  return true;
}

std::string DescribeLimits(const Isolation& isolation) {
  std::vector<std::string> forbidden, differing;
  const auto note = [&](bool allowed, const char* means, const char* subject) {
    if (allowed) return;
    forbidden.emplace_back(means);
    differing.emplace_back(subject);
  };
  note(isolation.network, "network namespaces", "which TCP ports are free");
  note(isolation.pids, "PID namespaces", "PIDs");
  note(isolation.addresses, "personality(2)", "memory addresses");
  if (forbidden.empty()) return "";
  return absl::StrFormat(
      "this system forbids %s, so these may differ between runs of one seed: %s. A program that "
      "acts on them may not repeat; --verify tells.",
      absl::StrJoin(forbidden, ", "), absl::StrJoin(differing, ", "));
}

}  // namespace softrvt::replay
