#include "cli/launch/stand_ins.h"

#include <sys/stat.h>

#include "cli/launch/directories.h"
#include "cli/launch/error.h"
#include "topology/stand_in.h"

namespace softrvt::cli {
namespace {

void Make(const fs::path& path, mode_t mode) {
  const mode_t mask = umask(0);
  const bool made = mknod(path.c_str(), mode, 0) == 0 || errno == EEXIST;
  umask(mask);
  if (!made) ThrowErrno("cannot make " + path.string() + " (set TMPDIR to use another place)");
}

}  // namespace

void AddStandIns(const fs::path& root) {
  const fs::path nodes = root / "dev/infiniband";
  fs::create_directories(nodes);
  Make(nodes / "rdma_cm", topology::kNodeStandIn);
  for (const auto& entry : fs::directory_iterator(root / "class/infiniband_verbs")) {
    if (entry.is_directory()) Make(nodes / entry.path().filename(), topology::kNodeStandIn);
  }
}

}  // namespace softrvt::cli
