// libc's calls on paths, which make the generated tree look like the kernel's directories.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "provider/shim/interpose.h"
#include "provider/shim/table.h"
#include "provider/shim/tree.h"

namespace shim = softrvt::shim;

namespace {

template <typename Call>
int Open(int at, const char* path, int flags, Call call) {
  return shim::Redirect(at, path, [&](const char* path) {
    const int fd = call(path);
    return fd < 0 && errno == ENXIO ? shim::OpenStandIn(at, path, flags) : fd;
  });
}

template <typename Call>
FILE* OpenStream(const char* path, const char* mode, Call call) {
  return shim::Redirect(AT_FDCWD, path, [&](const char* path) -> FILE* {
    FILE* file = call(path);
    if (file || errno != ENXIO) return file;
    const int access = *mode == 'r' && !strchr(mode, '+') ? O_RDONLY : O_RDWR;
    const int fd = shim::OpenStandIn(AT_FDCWD, path, access | (strchr(mode, 'e') ? O_CLOEXEC : 0));
    if (fd >= 0 && !(file = fdopen(fd, mode))) close(fd);
    return file;
  });
}

mode_t ModeOf(int flags, va_list arguments) {
  const bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
  return creates ? va_arg(arguments, mode_t) : 0;
}

int Shown(int result, struct stat* status) {
  if (result == 0) status->st_mode = shim::ShownMode(status->st_mode);
  return result;
}

int Shown(int result, struct statx* status) {
  if (result == 0) status->stx_mode = shim::ShownMode(status->stx_mode);
  return result;
}

char* Shown(char* path) {
  if (path) shim::FromTree(path);
  return path;
}

int AsCharacterDevice(int result, int fd, struct stat* status) {
  if (result == 0 && shim::IsEmulated(fd)) status->st_mode = S_IFCHR | 0666;
  return Shown(result, status);
}

static_assert(sizeof(struct stat) == sizeof(struct stat64), "only 64-bit systems are supported");

// For the calls below that have no parameter of this name.
constexpr int at = AT_FDCWD;

}  // namespace

// `arguments` names the path `path`, and its directory `at`.
#define REDIRECTED(name, arguments) \
  shim::Redirect(at, path, [&](const char* path) { return NEXT(name) arguments; })
#define REDIRECT(Result, name, arguments, ...) \
  INTERPOSE(Result, name, __VA_ARGS__) { return REDIRECTED(name, arguments); }
#define STAT(name, arguments, ...) \
  INTERPOSE(int, name, __VA_ARGS__) { return Shown(REDIRECTED(name, arguments), status); }
#define REALPATH(name, arguments, ...) \
  INTERPOSE(char*, name, __VA_ARGS__) { return Shown(REDIRECTED(name, arguments)); }
#define OPEN(name, arguments, ...)                                                        \
  INTERPOSE(int, name, __VA_ARGS__, int flags, ...) {                                     \
    va_list rest;                                                                         \
    va_start(rest, flags);                                                                \
    const mode_t mode = ModeOf(flags, rest);                                              \
    va_end(rest);                                                                         \
    return Open(at, path, flags, [&](const char* path) { return NEXT(name) arguments; }); \
  }
#define FORTIFIED_OPEN(name, arguments, ...)                                              \
  INTERPOSE(int, name, __VA_ARGS__, int flags) {                                          \
    return Open(at, path, flags, [&](const char* path) { return NEXT(name) arguments; }); \
  }
#define FSTAT(name, arguments, ...)                             \
  INTERPOSE(int, name, __VA_ARGS__, struct stat* status) {      \
    return AsCharacterDevice(NEXT(name) arguments, fd, status); \
  }

// Each exists with and without "64". The __xstat family serves programs built for glibc
// before 2.33.
#define INTERPOSE_PATH_CALLS(bits)                                                              \
  OPEN(open##bits, (path, flags, mode), const char* path)                                       \
  OPEN(openat##bits, (at, path, flags, mode), int at, const char* path)                         \
  FORTIFIED_OPEN(__open##bits##_2, (path, flags), const char* path)                             \
  FORTIFIED_OPEN(__openat##bits##_2, (at, path, flags), int at, const char* path)               \
  INTERPOSE(FILE*, fopen##bits, const char* path, const char* mode) {                           \
    return OpenStream(path, mode,                                                               \
                      [&](const char* path) { return NEXT(fopen##bits)(path, mode); });         \
  }                                                                                             \
  STAT(stat##bits, (path, status), const char* path, struct stat* status)                       \
  STAT(lstat##bits, (path, status), const char* path, struct stat* status)                      \
  STAT(fstatat##bits, (at, path, status, flags), int at, const char* path, struct stat* status, \
       int flags)                                                                               \
  STAT(__xstat##bits, (abi, path, status), int abi, const char* path, struct stat* status)      \
  STAT(__lxstat##bits, (abi, path, status), int abi, const char* path, struct stat* status)     \
  STAT(__fxstatat##bits, (abi, at, path, status, flags), int abi, int at, const char* path,     \
       struct stat* status, int flags)                                                          \
  FSTAT(fstat##bits, (fd, status), int fd)                                                      \
  FSTAT(__fxstat##bits, (abi, fd, status), int abi, int fd)                                     \
  REDIRECT(int, statfs##bits, (path, status), const char* path, void* status)                   \
  REDIRECT(int, statvfs##bits, (path, status), const char* path, void* status)                  \
  REDIRECT(int, scandir##bits, (path, names, filter, order), const char* path, void* names,     \
           void* filter, void* order)                                                           \
  REDIRECT(int, scandirat##bits, (at, path, names, filter, order), int at, const char* path,    \
           void* names, void* filter, void* order)

INTERPOSE_PATH_CALLS()
INTERPOSE_PATH_CALLS(64)

STAT(statx, (at, path, flags, mask, status), int at, const char* path, int flags, unsigned mask,
     struct statx* status)
REDIRECT(int, access, (path, mode), const char* path, int mode)
REDIRECT(int, eaccess, (path, mode), const char* path, int mode)
REDIRECT(int, euidaccess, (path, mode), const char* path, int mode)
REDIRECT(int, faccessat, (at, path, mode, flags), int at, const char* path, int mode, int flags)
REDIRECT(DIR*, opendir, (path), const char* path)
REDIRECT(int, chdir, (path), const char* path)

REDIRECT(ssize_t, readlink, (path, into, size), const char* path, char* into, size_t size)
REDIRECT(ssize_t, readlinkat, (at, path, into, size), int at, const char* path, char* into,
         size_t size)
REDIRECT(ssize_t, __readlink_chk, (path, into, size, room), const char* path, char* into,
         size_t size, size_t room)
REALPATH(realpath, (path, into), const char* path, char* into)
REALPATH(__realpath_chk, (path, into, room), const char* path, char* into, size_t room)
REALPATH(canonicalize_file_name, (path), const char* path)
INTERPOSE(char*, getcwd, char* into, size_t size) { return Shown(NEXT(getcwd)(into, size)); }

// `ls -l` asks for these.
REDIRECT(ssize_t, getxattr, (path, name, into, size), const char* path, const char* name,
         void* into, size_t size)
REDIRECT(ssize_t, lgetxattr, (path, name, into, size), const char* path, const char* name,
         void* into, size_t size)
REDIRECT(ssize_t, listxattr, (path, into, size), const char* path, char* into, size_t size)
REDIRECT(ssize_t, llistxattr, (path, into, size), const char* path, char* into, size_t size)
