// libc's walks over directories. They call libc's other functions directly, past the shim.
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>

#include <cstdio>
#include <string_view>
#include <utility>

#include "provider/shim/interpose.h"
#include "provider/shim/tree.h"

namespace shim = softrvt::shim;

namespace {

// The type of a stand-in must come from stat. No other socket is the worse for that.
dirent* HideSocketType(dirent* entry) {
  if (entry && entry->d_type == DT_SOCK) {
    const std::string_view name = entry->d_name;
    if (name.starts_with("uverbs") || name.find('_') != name.npos) entry->d_type = DT_UNKNOWN;
  }
  return entry;
}

template <typename Next>
int Glob(Next next, const char* pattern, int flags, void* on_error, glob_t* found) {
  if (!shim::MayLeadIntoTree(pattern) || !found || (flags & GLOB_ALTDIRFUNC)) {
    return next(pattern, flags, on_error, found);
  }
  found->gl_opendir = [](const char* path) -> void* { return opendir(path); };
  found->gl_readdir = [](void* directory) { return readdir(static_cast<DIR*>(directory)); };
  found->gl_closedir = [](void* directory) { closedir(static_cast<DIR*>(directory)); };
  found->gl_stat = stat;
  found->gl_lstat = lstat;
  return next(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
}

using Visitor = int (*)(const char* path, const struct stat* status, int type, FTW* place);

// A walk of the tree, whose visitor must see paths that start as the program's did.
struct Walk {
  Visitor visit;
  std::string_view start;
  size_t moved_length;
};
thread_local const Walk* current_walk;

int Visit(const char* path, const struct stat* status, int type, FTW* place) {
  const Walk& walk = *current_walk;
  char shown[PATH_MAX];
  snprintf(shown, sizeof shown, "%.*s%s", static_cast<int>(walk.start.size()), walk.start.data(),
           path + walk.moved_length);
  struct stat shown_status = *status;
  shown_status.st_mode = shim::ShownMode(status->st_mode);
  FTW shown_place = {static_cast<int>(basename(shown) - shown), place ? place->level : 0};
  return walk.visit(shown, &shown_status, type, &shown_place);
}

int VisitWithoutPlace(const char* path, const struct stat* status, int type) {
  return Visit(path, status, type, nullptr);
}

std::string_view WithoutLastSlashes(std::string_view path) {
  while (path.ends_with('/')) path.remove_suffix(1);
  return path;
}

// `start(path, moved)` runs libc's walk, with our visitor if the path was moved.
template <typename Start>
int WalkFrom(const char* path, Visitor visit, Start start) {
  return shim::Redirect(AT_FDCWD, path, [&](const char* moved) {
    if (moved == path) return start(path, false);
    const Walk walk = {visit, WithoutLastSlashes(path), WithoutLastSlashes(moved).size()};
    const Walk* outer = std::exchange(current_walk, &walk);
    const int result = start(moved, true);
    current_walk = outer;
    return result;
  });
}

}  // namespace

// ftw's visitor takes three arguments, and ignores a fourth.
#define INTERPOSE_WALKS(bits)                                                                   \
  INTERPOSE(dirent*, readdir##bits, DIR* directory) {                                           \
    return HideSocketType(NEXT(readdir##bits)(directory));                                      \
  }                                                                                             \
  INTERPOSE(int, glob##bits, const char* pattern, int flags, void* on_error, glob_t* found) {   \
    return Glob(NEXT(glob##bits), pattern, flags, on_error, found);                             \
  }                                                                                             \
  INTERPOSE(int, nftw##bits, const char* path, Visitor visit, int descriptors, int flags) {     \
    return WalkFrom(path, visit, [&](const char* path, bool moved) {                            \
      return NEXT(nftw##bits)(path, moved ? Visit : visit, descriptors, flags);                 \
    });                                                                                         \
  }                                                                                             \
  INTERPOSE(int, ftw##bits, const char* path, void* visit, int descriptors) {                   \
    return WalkFrom(path, reinterpret_cast<Visitor>(visit), [&](const char* path, bool moved) { \
      return NEXT(ftw##bits)(path, moved ? reinterpret_cast<void*>(VisitWithoutPlace) : visit,  \
                             descriptors);                                                      \
    });                                                                                         \
  }

INTERPOSE_WALKS()
INTERPOSE_WALKS(64)
