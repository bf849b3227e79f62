#include "cli/doctor/checks.h"

#include <dlfcn.h>
#include <link.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bazel/absl_strings.h"
#include "cli/launch/device_options.h"
#include "cli/launch/directories.h"
#include "cli/launch/error.h"
#include "cli/version.h"

namespace softrvt::cli {
namespace {

using enum Diagnosis::Verdict;

constexpr int kWantedBufferBytes = 4 << 20;

class UdpSocket {
 public:
  UdpSocket() : fd_(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
    if (fd_ < 0) ThrowErrno("cannot open a UDP socket");
  }
  UdpSocket(const UdpSocket&) = delete;
  ~UdpSocket() { close(fd_); }

  bool Set(int level, int option, int value) {
    return setsockopt(fd_, level, option, &value, sizeof value) == 0;
  }

  // Linux reports twice what it granted.
  int GrantedBuffer(int option) {
    Set(SOL_SOCKET, option, kWantedBufferBytes);
    int bytes = 0;
    socklen_t size = sizeof bytes;
    getsockopt(fd_, SOL_SOCKET, option, &bytes, &size);
    return bytes / 2;
  }

  bool HearsItselfOnLoopback() {
    sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* address = reinterpret_cast<sockaddr*>(&loopback);
    socklen_t size = sizeof loopback;
    pollfd readable = {.fd = fd_, .events = POLLIN};
    return bind(fd_, address, size) == 0 && getsockname(fd_, address, &size) == 0 &&
           sendto(fd_, "", 1, 0, address, size) == 1 && poll(&readable, 1, /*ms=*/1000) == 1;
  }

 private:
  int fd_;
};

// The file that a program would get for `soname`, or "".
fs::path FindLibrary(const char* soname) {
  void* library = dlopen(soname, RTLD_LAZY | RTLD_LOCAL);
  link_map* map = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) return "";
  return fs::canonical(map->l_name);
}

Diagnosis CheckInstallation() {
  try {
    return {kOk, std::string("softrvt ") + kVersion + " in " + LibraryDirectory().string()};
  } catch (const Failure& failure) {
    return {kFailed, failure.what()};
  }
}

Diagnosis CheckSettings() {
  DeviceOptions().Apply();
  std::string inherited;
  for (const topology::Setting& setting : topology::AllSettings()) {
    const char* value = std::getenv(setting.variable);
    if (value == nullptr || *value == '\0') continue;
    inherited += std::string(setting.variable) + "=" + ShellQuote(value) + " ";
  }
  if (inherited.empty())
    return {kOk, "none inherited; generated files go in " + UserDirectory().string()};
  return {kWarning, inherited + "will apply to every run", "Unset those that you do not want."};
}

Diagnosis CheckVerbs() {
  const fs::path library = FindLibrary("libibverbs.so.1");
  if (library.empty()) return {kFailed, "no libibverbs.so.1", "sudo apt-get install libibverbs1"};
  // The file's name ends in the release, as in libibverbs.so.1.14.44.0.
  int release = 0;
  if (std::sscanf(library.filename().c_str(), "libibverbs.so.1.%*d.%d", &release) != 1) {
    return {kOk, library};
  }
  return {kOk, "release " + std::to_string(release) + ", " + library.string()};
}

Diagnosis CheckConnectionManager() {
  const fs::path library = FindLibrary("librdmacm.so.1");
  if (!library.empty()) return {kOk, library};
  return {kWarning, "no librdmacm.so.1, which most RDMA programs need",
          "sudo apt-get install librdmacm1"};
}

Diagnosis CheckLoopback() {
  if (UdpSocket().HearsItselfOnLoopback()) return {kOk, "UDP passes on 127.0.0.1"};
  return {kFailed, "UDP does not pass on 127.0.0.1",
          "sudo ip link set lo up, and see that no firewall drops it."};
}

Diagnosis CheckBuffers() {
  UdpSocket socket;
  const int receive = socket.GrantedBuffer(SO_RCVBUF);
  const std::string finding =
      absl::StrCat(receive, " bytes to receive, ", socket.GrantedBuffer(SO_SNDBUF), " to send");
  if (receive >= kWantedBufferBytes) return {kOk, finding};
  return {kWarning, finding + ": enough to work, but it limits bandwidth",
          absl::StrFormat("sudo sysctl -w net.core.rmem_max=%1$d net.core.wmem_max=%1$d",
                          kWantedBufferBytes)};
}

Diagnosis CheckOffloads() {
  UdpSocket socket;
  std::string missing;
  if (!socket.Set(SOL_UDP, UDP_SEGMENT, 1024)) missing = "no UDP_SEGMENT, ";
  if (!socket.Set(SOL_UDP, UDP_GRO, 1)) missing += "no UDP_GRO, ";
  if (missing.empty()) return {kOk, "UDP_SEGMENT and UDP_GRO"};
  return {kWarning, missing + "so transfers are several times slower", "Use Linux 5.0 or later."};
}

// The provider itself knows which releases of rdma-core it supports, and says so here if need be.
Diagnosis CheckTransfer() {
  const fs::path libraries = LibraryDirectory();
  for (const topology::Setting& setting : topology::AllSettings()) {
    if (setting.form == topology::Setting::Form::kFile) unsetenv(setting.variable);
  }
  const std::string line = "exec " + ShellQuote(fs::read_symlink("/proc/self/exe")) + " run -- " +
                           ShellQuote(libraries / "probe") + " 2>&1";
  FILE* probe = popen(line.c_str(), "re");
  if (probe == nullptr) ThrowErrno("cannot start a shell");
  std::string output;
  for (int c; (c = std::fgetc(probe)) != EOF;) output += static_cast<char>(c);
  const int status = pclose(probe);
  if (status == 0) return {kOk, "wrote 1 MiB between two QPs, and every byte arrived"};
  if (WIFSIGNALED(status)) {
    output += WTERMSIG(status) == SIGALRM ? "no completion came" : strsignal(WTERMSIG(status));
  }
  absl::StripTrailingAsciiWhitespace(&output);
  return {kFailed, output, "Mend what failed above. If nothing did, install softrvt again."};
}

}  // namespace

std::vector<Check> AllChecks() {
  return {
      {"installation", CheckInstallation}, {"settings", CheckSettings},
      {"rdma-core", CheckVerbs},           {"librdmacm", CheckConnectionManager},
      {"loopback", CheckLoopback},         {"socket buffers", CheckBuffers},
      {"offloads", CheckOffloads},         {"transfer", CheckTransfer},
  };
}

}  // namespace softrvt::cli
