#include "cli/launch/sysfs.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <vector>

#include "cli/launch/error.h"

namespace softrvt::cli {
namespace {

constexpr size_t kMaxGids = 32;
constexpr rvt::IpAddress kLoopback = rvt::IpAddress::V4(127, 0, 0, 1);

using Tree = std::map<std::string, std::string>;  // each file's path and its one line

struct Gid {
  rvt::IpAddress address;
  std::string interface;
};

std::optional<rvt::IpAddress> UsableAddress(const ifaddrs& entry) {
  if (entry.ifa_addr == nullptr || (entry.ifa_flags & IFF_UP) == 0) return std::nullopt;
  rvt::IpAddress address = kLoopback;
  if (entry.ifa_addr->sa_family == AF_INET) {
    std::memcpy(&address.bytes[12], &reinterpret_cast<sockaddr_in*>(entry.ifa_addr)->sin_addr, 4);
    return address;
  }
  if (entry.ifa_addr->sa_family != AF_INET6) return std::nullopt;
  const in6_addr& ipv6 = reinterpret_cast<sockaddr_in6*>(entry.ifa_addr)->sin6_addr;
  if (IN6_IS_ADDR_LINKLOCAL(&ipv6)) return std::nullopt;
  std::memcpy(address.bytes.data(), &ipv6, sizeof ipv6);
  return address;
}

std::vector<Gid> HostAddresses() {
  std::vector<Gid> gids = {{kLoopback, "lo"}};
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return gids;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<rvt::IpAddress> address = UsableAddress(*entry);
    if (!address || std::ranges::count(gids, *address, &Gid::address) > 0) continue;
    const std::string label = entry->ifa_name;  // "eth0:1" for an alias
    gids.push_back({*address, label.substr(0, label.find(':'))});
  }
  freeifaddrs(list);
  return gids;
}

// With --addr the table has nothing else, since programs that pick a GID must pick that one.
std::vector<Gid> GidTable(const std::optional<rvt::IpAddress>& address) {
  std::vector<Gid> gids = HostAddresses();
  if (!address) {
    gids.resize(std::min(gids.size(), kMaxGids));
    return gids;
  }
  const auto found = std::ranges::find(gids, *address, &Gid::address);
  return {{*address, found == gids.end() ? "lo" : found->interface}};
}

std::string HexGroups(rvt::Bytes bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    char group[6];
    std::snprintf(group, sizeof group, ":%02x%02x", bytes[i], bytes[i + 1]);
    text += group;
  }
  return text.substr(1);
}

// A locally administered EUI-64 that differs between hosts.
std::string NodeGuid(const Gid& first) {
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  const std::string digits = Fingerprint(host + HexGroups(first.address.bytes));
  return "02" + digits.substr(0, 2) + ":" + digits.substr(2, 2) + "ff:fe" + digits.substr(4, 2) +
         ":" + digits.substr(6, 4);
}

Tree Describe(const std::vector<Gid>& gids) {
  const std::string device = "class/infiniband/softrvt0/";
  const std::string port = device + "ports/1/";
  Tree tree = {
      {"class/infiniband_verbs/abi_version", "6"},
      {"class/infiniband_verbs/uverbs0/abi_version", "1"},
      {"class/infiniband_verbs/uverbs0/dev", "0:0"},  // spares the node a check of its number
      {"class/infiniband_verbs/uverbs0/ibdev", "softrvt0"},
      {"class/misc/rdma_cm/abi_version", "4"},
      {device + "node_desc", "softrvt"},
      {device + "node_guid", NodeGuid(gids[0])},
      {device + "node_type", "1: CA"},
      {device + "sys_image_guid", NodeGuid(gids[0])},
      {port + "link_layer", "Ethernet"},
      {port + "phys_state", "5: LinkUp"},
      {port + "pkeys/0", "0xffff"},
      {port + "state", "4: ACTIVE"},
  };
  for (size_t i = 0; i < gids.size(); ++i) {
    const std::string index = std::to_string(i);
    tree[port + "gids/" + index] = HexGroups(gids[i].address.bytes);
    tree[port + "gid_attrs/ndevs/" + index] = gids[i].interface;
    tree[port + "gid_attrs/types/" + index] = "RoCE v2";
    tree[device + "device/net/" + gids[i].interface + "/dev_port"] = "0";
  }
  // A RoCE table has unused slots, and programs that walk one should meet that here too.
  const std::string unused = std::to_string(gids.size());
  tree[port + "gids/" + unused] = HexGroups(rvt::IpAddress().bytes);
  tree[port + "gid_attrs/ndevs/" + unused] = "lo";
  tree[port + "gid_attrs/types/" + unused] = "IB/RoCE v1";
  return tree;
}

// Checks each file every time, since cleaners of /tmp remove them one by one.
void EnsureFile(const fs::path& path, const std::string& line) {
  std::string present;
  if (std::getline(std::ifstream(path), present) && present == line) return;
  fs::create_directories(path.parent_path());
  std::string draft = UserDirectory() / "draft-XXXXXX";
  const int fd = mkstemp(draft.data());
  if (fd < 0) ThrowErrno("cannot write " + path.string());
  const bool written = dprintf(fd, "%s\n", line.c_str()) > 0;
  if (close(fd) != 0 || !written || rename(draft.c_str(), path.c_str()) != 0) {
    const int error = errno;
    unlink(draft.c_str());
    errno = error;
    ThrowErrno("cannot write " + path.string());
  }
}

}  // namespace

std::string Fingerprint(const std::string& text) {
  char digits[17];
  std::snprintf(digits, sizeof digits, "%016zx", std::hash<std::string>()(text));
  return digits;
}

fs::path PrepareSysfs(const std::optional<rvt::IpAddress>& address) {
  const Tree tree = Describe(GidTable(address));
  std::string content;
  for (const auto& [path, line] : tree) content += path + '\n' + line + '\n';
  const fs::path root = UserDirectory() / ("sys-" + Fingerprint(content));
  for (const auto& [path, line] : tree) EnsureFile(root / path, line);
  return root;
}

}  // namespace softrvt::cli
