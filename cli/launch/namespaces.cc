#include "cli/launch/namespaces.h"

#include <absl/cleanup/cleanup.h>
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string_view>

#include "bazel/absl_strings.h"
#include "cli/launch/error.h"

namespace softrvt::cli {
namespace {

constexpr int kNamespaces = CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUTS;
constexpr char kInterface[] = "eth0";
constexpr char kFarEnd[] = "veth0";  // as the kernel names it

bool Write(const char* path, const std::string& text) {
  return (std::ofstream(path) << text << std::flush).good();
}

// Root goes without a user namespace, in which it would lose its rights over other users' files.
// The name is set here because Ubuntu grants the namespaces and then withholds all rights in them.
bool Enter(int kinds) {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  const bool entered =
      unshare(kinds) == 0 ||
      (unshare(kinds | CLONE_NEWUSER) == 0 && Write("/proc/self/setgroups", "deny") &&
       Write("/proc/self/uid_map", absl::StrFormat("%1$d %1$d 1", user)) &&
       Write("/proc/self/gid_map", absl::StrFormat("%1$d %1$d 1", group)));
  // The old name may stand for an address that is not in the new network.
  constexpr std::string_view kHostName = "localhost";
  return entered && sethostname(kHostName.data(), kHostName.size()) == 0;
}

// There is no way back out of a namespace, so a child goes first. Returns an errno, or 0.
int Rehearse(int kinds) {
  const sighandler_t handler = signal(SIGCHLD, SIG_DFL);  // if ignored, the status would be lost
  const absl::Cleanup restore = [&] { signal(SIGCHLD, handler); };
  const pid_t child = fork();
  if (child == 0) _exit(Enter(kinds) ? 0 : errno);
  int status = 0;
  if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) return errno;
  return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;  // a seccomp filter may kill
}

// Every kernel that runs containers has veth, and some have no dummy interfaces.
void AddVethPair() {
  struct Request {
    nlmsghdr header = {sizeof(Request), RTM_NEWLINK, NLM_F_REQUEST | NLM_F_CREATE | NLM_F_ACK};
    ifinfomsg link = {};
    rtattr name_header = {RTA_LENGTH(8), IFLA_IFNAME};
    char name[8] = {};
    rtattr info_header = {RTA_LENGTH(RTA_LENGTH(8)), IFLA_LINKINFO};
    rtattr kind_header = {RTA_LENGTH(8), IFLA_INFO_KIND};
    char kind[8] = "veth";
  } request;
  std::memcpy(request.name, kInterface, sizeof kInterface);
  struct {
    nlmsghdr header;
    int negated_errno;
  } reply{};
  const int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
  const absl::Cleanup closer = [&] { close(fd); };
  if (fd >= 0 && send(fd, &request, sizeof request, 0) > 0 &&
      recv(fd, &reply, sizeof reply, 0) > 0 && (errno = -reply.negated_errno) == 0) {
    return;
  }
  ThrowErrno("cannot make a veth interface in the job's network");
}

ifreq Control(const char* interface, unsigned long command, ifreq request = {}) {
  absl::SNPrintF(request.ifr_name, sizeof request.ifr_name, "%s", interface);
  const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const absl::Cleanup closer = [&] { close(fd); };
  if (ioctl(fd, command, &request) != 0) {
    ThrowErrno(absl::StrCat("cannot set up ", interface, " in the job's network"));
  }
  return request;
}

void BringUp(const char* interface) {
  ifreq request = Control(interface, SIOCGIFFLAGS);
  request.ifr_flags |= IFF_UP;
  Control(interface, SIOCSIFFLAGS, request);
}

void SetUpInterfaces() {
  // No link-local addresses, which would appear a random time after the job has started.
  Write("/proc/sys/net/ipv6/conf/default/addr_gen_mode", "1");
  AddVethPair();
  char serial = 0;
  for (const char* end : {kInterface, kFarEnd}) {
    const sockaddr mac = {ARPHRD_ETHER, {2, 0, 0, 0, 0, ++serial}};
    Control(end, SIOCSIFHWADDR, {.ifr_ifru = {.ifru_hwaddr = mac}});
    Control(end, SIOCSIFMTU, {.ifr_ifru = {.ifru_mtu = 9000}});
    BringUp(end);
  }
  const sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {inet_addr("192.0.2.1")}};
  ifreq request{};
  std::memcpy(&request.ifr_addr, &address, sizeof address);
  Control(kInterface, SIOCSIFADDR, request);
  BringUp("lo");
  // The carrier follows within a second, and libraries pass over an interface without one.
  for (int i = 0; i < 2000 && !(Control(kInterface, SIOCGIFFLAGS).ifr_flags & IFF_RUNNING); ++i) {
    usleep(1000);
  }
}

// sysfs shows the interfaces of whoever mounted it. Only those parts are replaced, since other file
// systems hang beneath /sys. A container that masks parts of /sys forbids this, and few programs
// will mind.
void ShowInterfacesInSysfs() {
  if (mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0 ||
      mount("sysfs", "/sys/class/net", "sysfs", MS_RDONLY, nullptr) != 0) {
    return;
  }
  for (const std::string part : {"/devices/virtual/net", "/class/net"}) {
    if (mount(("/sys/class/net" + part).c_str(), ("/sys" + part).c_str(), nullptr, MS_BIND,
              nullptr) != 0) {
      ThrowErrno("cannot mount /sys" + part);
    }
  }
}

bool Join(pid_t pid, const char* kind) {
  const int fd = open(absl::StrCat("/proc/", pid, "/ns/", kind).c_str(), O_RDONLY | O_CLOEXEC);
  const absl::Cleanup closer = [&] { close(fd); };
  return setns(fd, 0) == 0;
}

}  // namespace

std::string Isolate(int others) {
  if (const int error = Rehearse(kNamespaces | others)) {
    return absl::StrCat("this machine forbids user namespaces (", std::strerror(error), ")");
  }
  if (!Enter(kNamespaces | others)) ThrowErrno("cannot enter new namespaces");
  SetUpInterfaces();
  ShowInterfacesInSysfs();
  return "";
}

bool SharesNetworkWith(pid_t pid) {
  std::error_code unknown;
  const std::string theirs = absl::StrCat("/proc/", pid, "/ns/net");
  return std::filesystem::read_symlink(theirs, unknown) ==
             std::filesystem::read_symlink("/proc/self/ns/net") ||
         unknown;
}

bool JoinNetworkOf(pid_t pid) {
  return Join(pid, "net") || (Join(pid, "user") && Join(pid, "net"));
}

}  // namespace softrvt::cli
