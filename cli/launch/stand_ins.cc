#include "cli/launch/stand_ins.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/launch/directories.h"
#include "cli/launch/error.h"
#include "topology/live.h"
#include "topology/stand_in.h"

namespace softrvt::cli {
namespace {

void Make(const fs::path& path, mode_t mode) {
  const mode_t mask = umask(0);
  const bool made = mknod(path.c_str(), mode, 0) == 0 || errno == EEXIST;
  umask(mask);
  if (!made) ThrowErrno("cannot make " + path.string() + " (set TMPDIR to use another place)");
}

// Its blocks are allocated now, since a full disk would kill a process that writes to a hole.
void MakeTallies(const fs::path& path) {
  const int fd = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  const int error = fd < 0 ? errno : posix_fallocate(fd, 0, sizeof(topology::Tallies));
  close(fd);
  errno = error;
  if (error) ThrowErrno("cannot make " + path.string());
}

void AddCounters(const fs::path& root, const fs::path& device) {
  MakeTallies(root / topology::kLiveFolder / device.filename());
  for (const topology::CounterFile& file : topology::kCounterFiles) {
    Make(device / "ports/1" / file.path, topology::kCounterStandIn);
  }
}

}  // namespace

void AddStandIns(const fs::path& root) {
  const fs::path nodes = root / "dev/infiniband";
  fs::create_directories(nodes);
  Make(nodes / "rdma_cm", topology::kNodeStandIn);
  for (const auto& entry : fs::directory_iterator(root / "class/infiniband_verbs")) {
    if (entry.is_directory()) Make(nodes / entry.path().filename(), topology::kNodeStandIn);
  }
  fs::create_directories(root / topology::kLiveFolder);
  for (const auto& device : fs::directory_iterator(root / "class/infiniband")) {
    AddCounters(root, device);
  }
}

}  // namespace softrvt::cli
