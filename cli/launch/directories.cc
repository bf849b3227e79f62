#include "cli/launch/directories.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/launch/error.h"

namespace softrvt::cli {
namespace {

constexpr std::string_view kScratchPrefix = "run-";
// libibverbs has 256 bytes for a path into the sysfs tree.
constexpr size_t kLongestTemporaryPath = 150;

fs::path TemporaryDirectory() {
  const char* variable = std::getenv("TMPDIR");
  const std::string path = variable ? variable : "";
  const bool usable = path.starts_with('/') && path.size() <= kLongestTemporaryPath &&
                      path.find_first_of(kListSeparators) == path.npos &&
                      access(path.c_str(), W_OK | X_OK) == 0;
  return usable ? path : "/tmp";
}

bool IsPrivateDirectory(const fs::path& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & 0777) == 0700;
}

int OpenDirectory(const fs::path& path) {
  return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

void RemoveAbandonedScratch(const fs::path& parent) {
  for (const fs::path& path : fs::directory_iterator(parent)) {
    if (!path.filename().string().starts_with(kScratchPrefix)) continue;
    const int fd = OpenDirectory(path);
    if (fd < 0) continue;
    std::error_code ignored;
    if (flock(fd, LOCK_EX | LOCK_NB) == 0) fs::remove_all(path, ignored);
    close(fd);
  }
}

}  // namespace

fs::path LibraryDirectory() {
  const fs::path prefix = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  const fs::path directory = prefix / "lib/softrvt";
  for (const fs::path& library :
       {directory / kShimName, directory / kReplayName, (directory / kDriverName) += ".so"}) {
    if (access(library.c_str(), R_OK) != 0) {
      throw Failure(kExitLauncherFailed,
                    "cannot read " + library.string() +
                        ". Use bin/softrvt in a whole tree, as `scripts/install PREFIX` makes it.");
    }
  }
  return directory;
}

fs::path UserDirectory() {
  const std::string stem = TemporaryDirectory() / ("softrvt-" + std::to_string(geteuid()));
  // Someone else may hold the name, such as the root of another user namespace.
  for (int attempt = 0; attempt < 1000; ++attempt) {
    const fs::path path = attempt == 0 ? stem : stem + "." + std::to_string(attempt);
    if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) {
      ThrowErrno("cannot make " + path.string() + " (set TMPDIR to use another place)");
    }
    if (IsPrivateDirectory(path)) return path;
  }
  throw Failure(kExitLauncherFailed, "cannot make " + stem + " private; set TMPDIR");
}

ScratchDirectory::ScratchDirectory() {
  const fs::path parent = UserDirectory();
  // Held so that no other launcher takes our folder for abandoned before we have locked it.
  const int parent_lock = OpenDirectory(parent);
  if (flock(parent_lock, LOCK_EX) == 0) RemoveAbandonedScratch(parent);
  std::string name = (parent / kScratchPrefix) += "XXXXXX";
  if (mkdtemp(name.data()) == nullptr) ThrowErrno("cannot make a folder in " + parent.string());
  path_ = name;
  lock_ = OpenDirectory(path_);
  flock(lock_, LOCK_EX);
  close(parent_lock);
}

ScratchDirectory::~ScratchDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  close(lock_);
}

}  // namespace softrvt::cli
