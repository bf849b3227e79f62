#include "provider/shim/tree.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "provider/shim/counters.h"
#include "provider/shim/table.h"
#include "topology/stand_in.h"

// This file makes raw system calls where libc's functions would lead back into the shim.

namespace softrvt::shim {
namespace {

// What follows the root of the tree, for a path without "//", "." or ".."; or null.
const char* PlaceInTree(const char* path) {
  const std::string_view text = path;
  if (text.starts_with("/sys/class/infiniband")) return path + strlen("/sys");
  return text == "/dev/infiniband" || text.starts_with("/dev/infiniband/") ? path : nullptr;
}

// Returns the length, which for the root is 0; or -1.
ssize_t NameDirectory(int at, char (&name)[PATH_MAX]) {
  char link[32] = "/proc/self/cwd";
  if (at != AT_FDCWD) snprintf(link, sizeof link, "/proc/self/fd/%d", at);
  const ssize_t length = syscall(SYS_readlinkat, AT_FDCWD, link, name, sizeof name);
  return length == 1 ? 0 : length;
}

}  // namespace

bool ToTree(int at, const char* path, char (&moved)[PATH_MAX]) {
  const char* root = getenv("SYSFS_PATH");
  if (!root) return false;
  const int saved_errno = errno;
  ssize_t length = *path == '/' ? 0 : NameDirectory(at, moved);
  errno = saved_errno;
  if (length < 0 || length + strlen(root) + strlen(path) + 2 > PATH_MAX) return false;

  // Walks by name until it is in the tree, and leaves the rest to the kernel.
  while (*(path += strspn(path, "/")) != '\0') {
    const std::string_view name(path, strcspn(path, "/"));
    path += name.size();
    if (name == "..") {
      while (length > 0 && moved[--length] != '/') continue;
    } else if (name != ".") {
      moved[length++] = '/';
      length += name.copy(moved + length, name.size());
    }
    moved[length] = '\0';
    if (const char* place = PlaceInTree(moved)) {
      const size_t root_length = strlen(root), place_length = strlen(place);
      memmove(moved + root_length, place, place_length);
      memcpy(moved, root, root_length);
      memcpy(moved + root_length + place_length, path, strlen(path) + 1);
      return true;
    }
  }
  return false;
}

void FromTree(char* path) {
  const char* root = MayLeadIntoTree(path) ? getenv("SYSFS_PATH") : nullptr;
  if (!root || strlen(root) < strlen("/sys") || !std::string_view(path).starts_with(root)) return;
  const std::string_view place = path + strlen(root);
  if (!place.starts_with("/class/infiniband") && !place.starts_with("/dev/infiniband")) return;
  const std::string_view mount = place.starts_with("/class") ? "/sys" : "";
  memmove(path + mount.size(), place.data(), place.size() + 1);
  mount.copy(path, mount.size());
}

mode_t ShownMode(mode_t mode) {
  if (mode == topology::kNodeStandIn) return S_IFCHR | 0666;
  return mode == topology::kCounterStandIn ? S_IFREG | 0444 : mode;
}

int OpenStandIn(int at, const char* path, int flags) {
  struct stat status{};
  syscall(SYS_newfstatat, at, path, &status, 0);
  const std::string_view name = basename(path);
  if (status.st_mode == topology::kNodeStandIn) {
    return OpenNode(name == "rdma_cm" ? Node::kConnectionManager : Node::kVerbs, flags);
  }
  if (status.st_mode == topology::kCounterStandIn) return OpenCounter(at, path, flags);
  errno = ENXIO;
  return -1;
}

}  // namespace softrvt::shim
