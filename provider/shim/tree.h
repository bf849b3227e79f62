// /sys/class/infiniband* and /dev/infiniband, which lead into the generated tree at $SYSFS_PATH.
#pragma once

#include <sys/stat.h>

#include <climits>
#include <cstring>

namespace softrvt::shim {

// False for nearly every path that is not ours. libc's headers promise that paths are not null, but
// programs do pass null and expect EFAULT.
inline bool MayLeadIntoTree(const char* path) { return path && strstr(path, "infiniband"); }

// `at` is as for openat. False if the path leads elsewhere.
bool ToTree(int at, const char* path, char (&moved)[PATH_MAX]);

// Rewrites a canonical path of the tree as the program knows it, and leaves any other alone.
void FromTree(char* path);

// Out of line, so that other calls do not pay for the buffer on a small stack.
template <typename Call>
[[gnu::noinline]] auto RedirectSlowly(int at, const char* path, Call call) {
  char moved[PATH_MAX];
  return call(ToTree(at, path, moved) ? moved : path);
}

// Calls `call` with the path by which the kernel finds the file.
template <typename Call>
auto Redirect(int at, const char* path, Call call) {
  return MayLeadIntoTree(path) ? RedirectSlowly(at, path, call) : call(path);
}

// The mode that the program should see: a stand-in has that of what it stands for.
mode_t ShownMode(mode_t mode);

// For a path whose open() has failed with ENXIO. Like open().
int OpenStandIn(int at, const char* path, int flags);

}  // namespace softrvt::shim
