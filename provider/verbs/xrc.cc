// ibv_open_xrcd and ibv_open_qp.
#include "provider/verbs/xrc.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <string>
#include <utility>

#include "provider/verbs/failable.h"

namespace softrvt::provider::verbs {
namespace {

// Made on first use. It needs the lock.
xrc::Sharing& SharingOf(Device& device) {
  using ByDevice = std::map<Device*, xrc::Sharing*>;
  Process& process = *Process::Get();
  ByDevice* all = process.Find<ByDevice>();
  xrc::Sharing*& sharing = (all ? *all : process.Attach(std::make_unique<ByDevice>()))[&device];
  if (!sharing) sharing = &device.Attach(std::make_unique<xrc::Sharing>(device));
  return *sharing;
}

ibv_xrcd* OpenXrcd(ibv_context* context, ibv_xrcd_init_attr* init) {
  if (!adapter.has_xrc()) return Fail(RefuseAsAbsent("XRC"));
  if (init->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED) {
    return Fail(Refuse(EOPNOTSUPP, "ibv_open_xrcd: unknown bits in comp_mask"));
  }
  if (init->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) {
    return Fail(Refuse(EINVAL, "ibv_open_xrcd: comp_mask needs both FD and OFLAGS"));
  }
  auto xrcd = std::make_unique<Xrcd>(context);
  struct stat file = {};
  if (init->fd != -1) {
    if (fstat(init->fd, &file) != 0) {
      return Fail(Refuse(EBADF, "ibv_open_xrcd: descriptor %d is not open", init->fd));
    }
    // Unlike a duplicate, this neither keeps the program's locks on the file nor drops them.
    const std::string path = "/proc/thread-self/fd/" + std::to_string(init->fd);
    xrcd->inode_fd = open(path.c_str(), O_PATH | O_CLOEXEC);
    if (xrcd->inode_fd < 0)
      return Fail(Refuse(errno, "ibv_open_xrcd: cannot open %s", path.c_str()));
  }
  return Create(context, Kind::kXrcd, std::move(xrcd), [&](Xrcd& opened) {
    opened.sharing = &SharingOf(*opened.device);
    xrc::Domains& domains = opened.sharing->domains();
    if (init->fd != -1) return domains.Open(file, init->oflags, opened.id);
    opened.id = domains.OpenPrivate();
    return 0;
  });
}

int CloseXrcd(ibv_xrcd* xrcd) {
  return Destroy(xrcd->context, Kind::kXrcd, static_cast<Xrcd*>(xrcd));
}

ibv_qp* OpenQp(ibv_context* context, ibv_qp_open_attr* wanted) {
  if (!adapter.has_xrc()) return Fail(RefuseAsAbsent("XRC"));
  if (wanted->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED) {
    return Fail(Refuse(EOPNOTSUPP, "ibv_open_qp: unknown bits in comp_mask"));
  }
  constexpr uint32_t kNeeded = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
  if ((wanted->comp_mask & kNeeded) != kNeeded || wanted->qp_type != IBV_QPT_XRC_RECV) {
    return Fail(Refuse(EINVAL, "ibv_open_qp: needs a number, a domain and IBV_QPT_XRC_RECV"));
  }
  if (CheckXrcd("ibv_open_qp", context, wanted->xrcd) != 0) return nullptr;
  Xrcd& xrcd = *static_cast<Xrcd*>(wanted->xrcd);
  auto qp = std::make_unique<Qp>();
  qp->device = xrcd.device;
  qp->xrcd = &xrcd;
  qp->qp_base = {
      .context = context,
      .qp_context = wanted->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? wanted->qp_context : nullptr,
      .handle = wanted->qp_num,
      .qp_num = wanted->qp_num,
      .qp_type = IBV_QPT_XRC_RECV,
      .mutex = PTHREAD_MUTEX_INITIALIZER,
      .cond = PTHREAD_COND_INITIALIZER};
  if (const int error = xrcd.sharing->Open(xrcd.id, qp->qpn(), *qp, qp->target)) return Fail(error);

  const Device::Lock lock(*qp->device);
  if (const int error = Context::Of(context).Admit(Kind::kQp)) {
    xrcd.sharing->Release(*qp->target, *qp);
    return Fail(error);
  }
  Context::Of(context).List(Kind::kQp, *qp);
  ++xrcd.users;
  qp->queue = qp->target->queue();
  qp->qp_base.state = ToVerbs(qp->target->settings().attributes.state);
  qp->async_events.Open(Context::Of(context).async_events, &qp->qp_base);
  return &qp.release()->qp_base;
}

}  // namespace

int CheckXrcd(const char* verb, const ibv_context* context, const ibv_xrcd* xrcd) {
  if (!xrcd || xrcd->context != context) {
    return Refuse(EINVAL, "%s: needs an XRC domain of this context", verb);
  }
  return CheckUsable(*static_cast<const Xrcd*>(xrcd)->device);
}

void Xrcd::ReleaseInode() {
  if (inode_fd < 0) return;
  const int error = errno;
  close(std::exchange(inode_fd, -1));
  errno = error;
}

int Xrcd::Retire() {
  if (users > 0) return Refuse(EBUSY, "ibv_close_xrcd: %u QPs or SRQs still belong to it", users);
  sharing->domains().Close(id);
  ReleaseInode();
  return 0;
}

void AddXrcVerbs(abi::Operations& operations) {
  operations.open_xrcd = Failable<"ibv_open_xrcd", OpenXrcd>;
  operations.close_xrcd = Failable<"ibv_close_xrcd", CloseXrcd>;
  operations.open_qp = Failable<"ibv_open_qp", OpenQp>;
}

}  // namespace softrvt::provider::verbs
