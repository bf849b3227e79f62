// libc's calls on paths. The device nodes look like /dev/null until they are opened, and
// /sys/class/infiniband* leads into the generated tree, for clients that ignore SYSFS_PATH.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "provider/shim/interpose.h"
#include "provider/shim/table.h"

namespace shim = softrvt::shim;

namespace {

// libc's headers promise that paths are not null, but programs do pass null and expect EFAULT.
std::optional<shim::Node> NodeAt(const char* path) {
  if (!path) return std::nullopt;
  if (strcmp(path, "/dev/infiniband/uverbs0") == 0) return shim::Node::kVerbs;
  if (strcmp(path, "/dev/infiniband/rdma_cm") == 0) return shim::Node::kConnectionManager;
  return std::nullopt;
}

bool IsInSysfs(const char* path) {
  static constexpr char kPrefix[] = "/sys/class/infiniband";
  return path && strncmp(path, kPrefix, sizeof kPrefix - 1) == 0;
}

// Out of line, so that other calls do not pay for the buffer on a small stack.
template <typename Call>
[[gnu::noinline]] auto InGeneratedTree(const char* path, Call call) {
  char moved[PATH_MAX];
  const char* root = getenv("SYSFS_PATH");
  const bool fits =
      root && snprintf(moved, sizeof moved, "%s%s", root, path + strlen("/sys")) < PATH_MAX;
  return call(fits ? moved : path);
}

template <typename Call>
auto Redirect(const char* path, Call call) {
  if (IsInSysfs(path)) return InGeneratedTree(path, call);
  return call(NodeAt(path) ? "/dev/null" : path);
}

template <typename Call>
int Open(const char* path, int flags, Call call) {
  const std::optional<shim::Node> node = NodeAt(path);
  return node ? shim::OpenNode(*node, flags) : Redirect(path, call);
}

mode_t ModeOf(int flags, va_list arguments) {
  const bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
  return creates ? va_arg(arguments, mode_t) : 0;
}

int AsCharacterDevice(int result, int fd, struct stat* status) {
  if (result == 0 && shim::IsEmulated(fd)) status->st_mode = S_IFCHR | 0666;
  return result;
}

static_assert(sizeof(struct stat) == sizeof(struct stat64), "only 64-bit systems are supported");

}  // namespace

// `arguments` names the path `path`.
#define REDIRECT(Result, name, arguments, ...)                                     \
  INTERPOSE(Result, name, __VA_ARGS__) {                                           \
    return Redirect(path, [&](const char* path) { return NEXT(name) arguments; }); \
  }
#define OPEN(name, arguments, ...)                                                    \
  INTERPOSE(int, name, __VA_ARGS__, int flags, ...) {                                 \
    va_list rest;                                                                     \
    va_start(rest, flags);                                                            \
    const mode_t mode = ModeOf(flags, rest);                                          \
    va_end(rest);                                                                     \
    return Open(path, flags, [&](const char* path) { return NEXT(name) arguments; }); \
  }
#define FORTIFIED_OPEN(name, arguments, ...)                                          \
  INTERPOSE(int, name, __VA_ARGS__, int flags) {                                      \
    return Open(path, flags, [&](const char* path) { return NEXT(name) arguments; }); \
  }
#define FSTAT(name, arguments, ...)                             \
  INTERPOSE(int, name, __VA_ARGS__, struct stat* status) {      \
    return AsCharacterDevice(NEXT(name) arguments, fd, status); \
  }

// Each exists with and without "64". The __xstat family serves programs built for glibc
// before 2.33.
#define INTERPOSE_PATH_CALLS(bits)                                                                \
  OPEN(open##bits, (path, flags, mode), const char* path)                                         \
  OPEN(openat##bits, (at, path, flags, mode), int at, const char* path)                           \
  FORTIFIED_OPEN(__open##bits##_2, (path, flags), const char* path)                               \
  FORTIFIED_OPEN(__openat##bits##_2, (at, path, flags), int at, const char* path)                 \
  REDIRECT(FILE*, fopen##bits, (path, mode), const char* path, const char* mode)                  \
  REDIRECT(int, stat##bits, (path, status), const char* path, void* status)                       \
  REDIRECT(int, lstat##bits, (path, status), const char* path, void* status)                      \
  REDIRECT(int, fstatat##bits, (at, path, status, flags), int at, const char* path, void* status, \
           int flags)                                                                             \
  REDIRECT(int, __xstat##bits, (abi, path, status), int abi, const char* path, void* status)      \
  REDIRECT(int, __lxstat##bits, (abi, path, status), int abi, const char* path, void* status)     \
  REDIRECT(int, scandir##bits, (path, names, filter, order), const char* path, void* names,       \
           void* filter, void* order)                                                             \
  FSTAT(fstat##bits, (fd, status), int fd)                                                        \
  FSTAT(__fxstat##bits, (abi, fd, status), int abi, int fd)

INTERPOSE_PATH_CALLS()
INTERPOSE_PATH_CALLS(64)

REDIRECT(int, statx, (at, path, flags, mask, status), int at, const char* path, int flags,
         unsigned mask, void* status)
REDIRECT(int, access, (path, mode), const char* path, int mode)
REDIRECT(int, faccessat, (at, path, mode, flags), int at, const char* path, int mode, int flags)
REDIRECT(DIR*, opendir, (path), const char* path)
REDIRECT(ssize_t, readlink, (path, into, size), const char* path, char* into, size_t size)
