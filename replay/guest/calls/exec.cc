// A process keeps the token across exec, and the new program's copy of this library picks it up.
#include "replay/guest/calls/exec.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <optional>

#include "replay/guest/call.h"
#include "replay/guest/calls/timer.h"
#include "replay/guest/text.h"

namespace softrvt::replay {
namespace {

constexpr std::string_view kPreload = "LD_PRELOAD";

bool Defines(std::string_view entry, std::string_view name) {
  return entry.starts_with(name) && entry.size() > name.size() && entry[name.size()] == '=';
}

bool Contains(std::string_view text, std::string_view part) {
  return !std::ranges::search(text, part).empty();
}

// The program's environment, with what keeps it in the job put back if that was removed.
class Environment {
 public:
  explicit Environment(char** given) : entries_(given) {
    const char* const preload = FindVariable(given, kPreload);
    const std::string_view others = preload ? preload : "";
    const bool loads_us = Contains(others, job->library.data());
    if (loads_us && FindVariable(given, kJobVariable)) return;

    size_t count = 0;
    while (given && given[count]) ++count;
    const size_t text_bytes = others.size() + job->library.size() + kShortText;
    bytes_ = (count + 3) * sizeof(char*) + kShortText + text_bytes;
    const long memory =
        Kernel(SYS_mmap, 0, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory < 0) {
      bytes_ = 0;
      return;
    }
    entries_ = reinterpret_cast<char**>(memory);
    char** next = std::copy_if(given, given + count, entries_, [](const char* entry) {
      return !Defines(entry, kPreload) && !Defines(entry, kJobVariable);
    });
    next[0] = reinterpret_cast<char*>(entries_ + count + 3);
    next[1] = next[0] + kShortText;
    Text({next[0], kShortText}) << kJobVariable << "=" << job->path.data();
    Text list({next[1], text_bytes});
    list << kPreload << "=" << others;
    if (!loads_us) list << (others.empty() ? "" : ":") << job->library.data();
  }
  Environment(const Environment&) = delete;
  ~Environment() {
    if (bytes_ != 0) Kernel(SYS_munmap, entries_, bytes_);
  }

  char** entries() const { return entries_; }

 private:
  static constexpr size_t kShortText = 128;

  char** entries_;
  size_t bytes_ = 0;
};

bool LacksOurLoader(long fd) {
  Elf64_Ehdr header = {};
  Kernel(SYS_pread64, fd, &header, sizeof header, 0);
  if (std::string_view(reinterpret_cast<char*>(header.e_ident), SELFMAG) != ELFMAG) return false;
  if (header.e_ident[EI_CLASS] != ELFCLASS64) return true;
  for (int i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment = {};
    Kernel(SYS_pread64, fd, &segment, sizeof segment, header.e_phoff + i * sizeof segment);
    if (segment.p_type == PT_INTERP) return false;
  }
  return true;
}

// Why the dynamic linker will not preload us into this program, if it will not.
std::optional<Notice::Kind> FindObstacle(int directory, const char* path) {
  struct stat status = {};
  if (Kernel(SYS_newfstatat, directory, path, &status, AT_EMPTY_PATH) != 0 ||
      !S_ISREG(status.st_mode) || !(status.st_mode & 0111)) {
    return std::nullopt;
  }
  if (((status.st_mode & S_ISUID) && status.st_uid != Kernel(SYS_getuid)) ||
      ((status.st_mode & S_ISGID) && status.st_gid != Kernel(SYS_getgid)) ||
      (Kernel(SYS_getuid) != 0 && Kernel(SYS_getxattr, path, "security.capability") > 0)) {
    return Notice::kPrivilegedProgram;
  }
  const long fd = *path ? Kernel(SYS_openat, directory, path, O_RDONLY | O_CLOEXEC) : directory;
  const bool is_static = LacksOurLoader(fd);
  if (*path) Kernel(SYS_close, fd);
  return is_static ? std::optional(Notice::kStaticProgram) : std::nullopt;
}

long Exec(Call& call, int directory, const char* path, int environment_index) {
  if (!path) return -EFAULT;
  const Environment environment(call.Pointer<char*>(environment_index));
  call.argument[environment_index] = AsRegister(environment.entries());
  const std::optional<Notice::Kind> obstacle = FindObstacle(directory, path);
  if (obstacle) Raise(*obstacle, path);

  // The mask and the trap on rdtsc both outlive the exec, and our handlers do not.
  SetSignalMask(MaskOf(*call.context) | SignalBit(kPokeSignal));
  Kernel(SYS_prctl, PR_SET_TSC, PR_TSC_ENABLE);
  Self().execing = true;
  OwnProcess().uncontrolled = obstacle.has_value();
  const long error = call.PassOn();
  OwnProcess().uncontrolled = Self().execing = false;
  SetSignalMask(~uint64_t{0});
  Kernel(SYS_prctl, PR_SET_TSC, PR_TSC_SIGSEGV);
  return error;
}

constexpr Handler kCalls[] = {
    SOFTRVT_CALL(execve, [](Call& call) { return Exec(call, AT_FDCWD, call.Pointer<char>(0), 2); }),
    SOFTRVT_CALL(execveat,
                 [](Call& call) { return Exec(call, call.Int(0), call.Pointer<char>(1), 3); }),
};

}  // namespace

const char* FindVariable(char* const* environment, std::string_view name) {
  for (; environment && *environment; ++environment) {
    if (Defines(*environment, name)) return *environment + name.size() + 1;
  }
  return nullptr;
}

void FinishExec() {
  Thread& self = Self();
  Process& process = OwnProcess();
  for (Thread& other : job->threads.all()) {
    if (other.used && &other != &self && other.process == self.process) RemoveThread(*job, other);
    if (other.vfork_child == self.process) other.vfork_child = kNobody;
  }
  self.tid = process.pid;
  self.execing = self.tracer = process.watches_outside = false;
  process.address_space = process.image = ++job->serial;
  process.device_thread = kNobody;
  Kernel(SYS_prctl, PR_GET_NAME, process.name.data());
  DropTimersAfterExec();
  NoteUsefulCall();
  Stir(*job, kDescriptors | kSignals);
}

std::span<const Handler> ExecCalls() { return kCalls; }

}  // namespace softrvt::replay
