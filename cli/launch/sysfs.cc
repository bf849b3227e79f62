#include "cli/launch/sysfs.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <vector>

#include "bazel/absl_strings.h"
#include "cli/launch/error.h"
#include "cli/launch/stand_ins.h"
#include "topology/cluster.h"
#include "topology/sysfs_state.h"

namespace softrvt::cli {
namespace {

constexpr size_t kMaxGids = 32;
constexpr rvt::IpAddress kLoopback = rvt::IpAddress::V4(127, 0, 0, 1);

// Monitoring tools expect them. Only failure rules move any, and those only link_downed.
constexpr const char* kIdleCounters[] = {
    "counters/VL15_dropped",
    "counters/excessive_buffer_overrun_errors",
    "counters/link_downed",
    "counters/link_error_recovery",
    "counters/local_link_integrity_errors",
    "counters/port_rcv_remote_physical_errors",
    "counters/port_rcv_switch_relay_errors",
    "counters/port_xmit_constraint_errors",
    "counters/port_xmit_wait",
    "counters/symbol_error",
    "hw_counters/lifespan",
    "hw_counters/link_downed",
    "hw_counters/np_cnp_sent",
    "hw_counters/np_ecn_marked_roce_packets",
    "hw_counters/rp_cnp_handled",
    "hw_counters/rp_cnp_ignored",
};

using topology::HexGroups;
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

// With an address of its own, a device has no other, since programs that pick a GID must pick that
// one.
std::vector<Gid> GidTable(const std::optional<rvt::IpAddress>& address) {
  std::vector<Gid> gids = HostAddresses();
  if (!address) {
    gids.resize(std::min(gids.size(), kMaxGids));
    return gids;
  }
  const auto found = std::ranges::find(gids, *address, &Gid::address);
  return {{*address, found == gids.end() ? "lo" : found->interface}};
}

// A locally administered EUI-64 that differs between hosts.
std::string NodeGuid(const Gid& first) {
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  const std::string digits = Fingerprint(host + HexGroups(first.address.bytes));
  return "02" + digits.substr(0, 2) + ":" + digits.substr(2, 2) + "ff:fe" + digits.substr(4, 2) +
         ":" + digits.substr(6, 4);
}

Tree DescribeDevice(uint32_t index, const std::vector<Gid>& gids, bool infiniband) {
  const uint16_t lid = infiniband ? topology::LidOf(gids[0].address) : 0;
  const std::string name = topology::DeviceName(index);
  const std::string node = "class/infiniband_verbs/uverbs" + std::to_string(index) + "/";
  const std::string device = "class/infiniband/" + name + "/";
  const std::string port = device + "ports/1/";
  Tree tree = {
      {node + "abi_version", "1"},
      {node + "dev", "0:0"},  // spares the node a check of its number
      {device + "board_id", "softrvt"},
      {device + "fw_ver", "1.0.0"},
      {device + "hca_type", "softrvt"},
      {device + "hw_rev", "0"},
      {device + "node_desc", "softrvt"},
      {device + "node_guid", NodeGuid(gids[0])},
      {device + "node_type", "1: CA"},
      {device + "sys_image_guid", NodeGuid(gids[0])},
      {port + "cap_mask", infiniband ? "0x00010000" : "0x04010000"},
      {port + "link_layer", infiniband ? "InfiniBand" : "Ethernet"},
      {port + "lid", absl::StrFormat("0x%x", lid)},
      {port + "lid_mask_count", "0"},
      {port + "phys_state", "5: LinkUp"},
      {port + "pkeys/0", "0xffff"},
      {port + "rate", "25 Gb/sec (1X EDR)"},
      {port + "sm_lid", infiniband ? "0x1" : "0x0"},
      {port + "sm_sl", "0"},
      {port + "state", "4: ACTIVE"},
  };
  for (const char* counter : kIdleCounters) tree[port + counter] = "0";
  for (size_t i = 0; i < gids.size(); ++i) {
    const std::string slot = std::to_string(i);
    tree[port + "gids/" + slot] = HexGroups(gids[i].address.bytes);
    tree[port + "gid_attrs/ndevs/" + slot] = gids[i].interface;
    tree[port + "gid_attrs/types/" + slot] = infiniband ? "IB/RoCE v1" : "RoCE v2";
    tree[device + "device/net/" + gids[i].interface + "/dev_port"] = "0";
  }
  // A RoCE table has unused slots, and programs that walk one should meet that here too.
  const std::string unused = std::to_string(gids.size());
  tree[port + "gids/" + unused] = HexGroups(rvt::IpAddress().bytes);
  tree[port + "gid_attrs/ndevs/" + unused] = "lo";
  tree[port + "gid_attrs/types/" + unused] = "IB/RoCE v1";
  return tree;
}

Tree Describe(const topology::Settings& settings) {
  Tree tree = {{"class/infiniband_verbs/abi_version", "6"},
               {"class/misc/rdma_cm/abi_version", "4"}};
  for (uint32_t device = 0; device < settings.devices; ++device) {
    std::optional<rvt::IpAddress> address = settings.address;
    if (settings.host > 0 || device > 0) address = topology::AddressOf({settings.host, device});
    tree.merge(DescribeDevice(device, GidTable(address), settings.adapter.infiniband()));
  }
  return tree;
}

// libibverbs lists devices in the order of their nodes' folders, which is up to the file system.
// Programs take the first for their default, so names are given out in that order.
Tree WithNodesNamed(Tree tree, const fs::path& root, uint32_t devices) {
  const fs::path nodes = "class/infiniband_verbs";
  for (uint32_t device = 0; device < devices; ++device) {
    fs::create_directories(root / nodes / ("uverbs" + std::to_string(device)));
  }
  uint32_t next = 0;
  for (const fs::directory_entry& node : fs::directory_iterator(root / nodes)) {
    if (!node.is_directory()) continue;
    tree[nodes / node.path().filename() / "ibdev"] = topology::DeviceName(next++);
  }
  return tree;
}

std::string NameOf(const Tree& tree) {
  std::string content;
  for (const auto& [path, line] : tree) content += path + '\n' + line + '\n';
  return Fingerprint(content);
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

fs::path PrepareSysfs(const topology::Settings& settings) {
  const Tree tree = Describe(settings);
  const fs::path root = UserDirectory() / ("sys-" + NameOf(tree));
  for (const auto& [path, line] : WithNodesNamed(tree, root, settings.devices)) {
    EnsureFile(root / path, line);
  }
  AddStandIns(root);
  return fs::canonical(root);
}

fs::path PrepareJobSysfs(const topology::Settings& settings, const fs::path& stem) {
  const Tree tree = Describe(settings);
  const fs::path root = stem.string() + "-" + NameOf(tree);
  if (fs::exists(root)) return root;
  std::string draft = stem.parent_path() / "draft-XXXXXX";
  if (!mkdtemp(draft.data())) ThrowErrno("cannot make " + root.string());
  for (const auto& [path, line] : WithNodesNamed(tree, draft, settings.devices)) {
    fs::create_directories((draft / fs::path(path)).parent_path());
    if (!(std::ofstream(draft / fs::path(path)) << line << std::endl)) {
      ThrowErrno("cannot make " + root.string());
    }
  }
  AddStandIns(draft);
  // Another run for the same host may have come first.
  if (rename(draft.c_str(), root.c_str()) != 0) fs::remove_all(draft);
  return root;
}

}  // namespace softrvt::cli
