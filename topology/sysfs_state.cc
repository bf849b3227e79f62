#include "topology/sysfs_state.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace softrvt::topology {
namespace {

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

// A reader sees the old line or the new one, and never an empty file.
void Replace(const std::string& root, const std::string& path, const std::string& line) {
  std::string draft = root + "/draft-XXXXXX";
  const int fd = mkostemp(draft.data(), O_CLOEXEC);
  if (fd < 0) return;
  const bool written = dprintf(fd, "%s\n", line.c_str()) > 0;
  if (close(fd) != 0 || !written || rename(draft.c_str(), path.c_str()) != 0) unlink(draft.c_str());
}

// Such as "uverbs3". Its number need not be the device's.
std::string NodeOf(const std::string& root, const std::string& device) {
  for (uint32_t number = 0; number < net::kMaxDevices; ++number) {
    std::string node = "uverbs" + std::to_string(number);
    const std::string path = root + "/class/infiniband_verbs/" + node + "/ibdev";
    std::FILE* file = std::fopen(path.c_str(), "re");
    if (!file) continue;
    char line[32];
    const bool found = std::fgets(line, sizeof line, file) && line == device + "\n";
    std::fclose(file);
    if (found) return node;
  }
  return "";
}

}  // namespace

std::string HexGroups(rvt::Bytes bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    char group[6];
    std::snprintf(group, sizeof group, ":%02x%02x", bytes[i], bytes[i + 1]);
    text += group;
  }
  return text.substr(1);
}

bool ShowInSysfs(const std::string& root, Place place, const DeviceState& state,
                 uint32_t port_downs) {
  const std::string name = DeviceName(place.device);
  const std::string device = root + "/class/infiniband/" + name;
  if (!Exists(device)) return false;
  if (state.removed) {
    if (const std::string node = NodeOf(root, name); !node.empty()) {
      rename((root + "/class/infiniband_verbs/" + node).c_str(), (root + "/" + node).c_str());
      unlink((root + "/dev/infiniband/" + node).c_str());
    }
    rename(device.c_str(), (root + "/" + name).c_str());
    return true;
  }
  const std::string port = device + "/ports/1/";
  for (const char* counter : {"counters/link_downed", "hw_counters/link_downed"}) {
    Replace(root, port + counter, std::to_string(port_downs));
  }
  Replace(root, port + "state", state.port_down ? "1: DOWN" : "4: ACTIVE");
  Replace(root, port + "phys_state", state.port_down ? "3: Disabled" : "5: LinkUp");
  place.gid_changes = state.gid_changes;
  for (int i = 0; state.gid_changes > 0 && Exists(port + "gids/" + std::to_string(i)); ++i) {
    const rvt::IpAddress gid = i == 0 ? AddressOf(place) : rvt::IpAddress();
    Replace(root, port + "gids/" + std::to_string(i), HexGroups(gid.bytes));
  }
  return true;
}

}  // namespace softrvt::topology
