// ibv_open_xrcd and ibv_open_qp.
#include "provider/verbs/xrc.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>
#include <string>
#include <utility>

#include "provider/verbs/failable.h"

namespace softrvt::provider::verbs {
namespace {

// The domains of a process. It needs the lock.
class XrcDomains final : public rvt::Observer {
 public:
  static XrcDomains& Get() {
    Process& process = *Process::Get();
    if (XrcDomains* domains = process.Find<XrcDomains>()) return *domains;
    XrcDomains& domains = process.Attach(std::make_unique<XrcDomains>());
    for (const auto& device : process.devices()) {
      device->engine().Subscribe(domains, {rvt::Topic::kProblems});
    }
    return domains;
  }

  // Returns 0 or the errno that Linux gives.
  int Open(const std::optional<XrcDomain::File>& file, int flags, Xrcd& xrcd) {
    if (const auto found = file ? by_file_.find(*file) : by_file_.end(); found != by_file_.end()) {
      if (flags & O_EXCL) return Refuse(EINVAL, "ibv_open_xrcd: O_EXCL, and the file has a domain");
      xrcd.domain = found->second.lock();
      return 0;
    }
    if (file && !(flags & O_CREAT)) {
      Explain(Case::kNoDomain, "ibv_open_xrcd: no O_CREAT, and the file has no domain");
      return errno = EAGAIN;
    }
    if (file && (flags & O_EXCL)) {
      Explain(Case::kExclusive, "ibv_open_xrcd: O_EXCL keeps no other process out");
    }
    xrcd.domain = std::make_shared<XrcDomain>(XrcDomain{rvt::Xrcd{++last_id_}, file});
    if (file) by_file_[*file] = xrcd.domain;
    return 0;
  }

  void Close(Xrcd& xrcd) {
    if (xrcd.domain.use_count() == 1 && xrcd.domain->file) by_file_.erase(*xrcd.domain->file);
    xrcd.domain.reset();
  }

  // These may work on an adapter, so the first of each kind is explained even without -v.
  enum class Case { kNoDomain, kExclusive, kNoQp, kNoSrq };
  void Explain(Case kind, const std::string& what) {
    if (!explained_.insert(kind).second) return;
    Warn("%s (in softrvt, processes do not share XRC domains)", what.c_str());
  }

 private:
  void OnProblem(const rvt::Problem& problem) override {
    if (problem.kind == rvt::ProblemKind::kUnknownSrq)
      Explain(Case::kNoSrq, std::string(problem.text));
  }

  std::map<XrcDomain::File, std::weak_ptr<XrcDomain>> by_file_;
  std::set<Case> explained_;
  uint32_t last_id_ = 0;
};

ibv_xrcd* OpenXrcd(ibv_context* context, ibv_xrcd_init_attr* init) {
  if (!adapter.has_xrc()) return Fail(RefuseAsAbsent("XRC"));
  if (init->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED) {
    return Fail(Refuse(EOPNOTSUPP, "ibv_open_xrcd: unknown bits in comp_mask"));
  }
  if (init->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) {
    return Fail(Refuse(EINVAL, "ibv_open_xrcd: comp_mask needs both FD and OFLAGS"));
  }
  auto xrcd = std::make_unique<Xrcd>(context);
  std::optional<XrcDomain::File> file;
  if (init->fd != -1) {
    struct stat status = {};
    if (fstat(init->fd, &status) != 0) {
      return Fail(Refuse(EBADF, "ibv_open_xrcd: descriptor %d is not open", init->fd));
    }
    file.emplace(Context::Of(context).device_index, status.st_dev, status.st_ino);
    // Unlike a duplicate, this neither keeps the program's locks on the file nor drops them.
    const std::string path = "/proc/thread-self/fd/" + std::to_string(init->fd);
    xrcd->inode_fd = open(path.c_str(), O_PATH | O_CLOEXEC);
    if (xrcd->inode_fd < 0)
      return Fail(Refuse(errno, "ibv_open_xrcd: cannot open %s", path.c_str()));
  }
  return Create(context, Kind::kXrcd, std::move(xrcd),
                [&](Xrcd& opened) { return XrcDomains::Get().Open(file, init->oflags, opened); });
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
  Qp* opened = Create(context, Kind::kQp, std::make_unique<Qp>(), [&](Qp& qp) {
    const auto found = xrcd.domain->targets.find(rvt::Qpn{wanted->qp_num});
    if (found == xrcd.domain->targets.end()) {
      XrcDomains::Get().Explain(XrcDomains::Case::kNoQp, "ibv_open_qp: the domain has no QP " +
                                                             std::to_string(wanted->qp_num));
      return EINVAL;
    }
    const Qp& first = *found->second.handles.front();
    qp.queue = first.queue;
    qp.path = first.path;
    qp.qp_base = {
        .context = context,
        .qp_context = wanted->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? wanted->qp_context : nullptr,
        .handle = wanted->qp_num,
        .qp_num = wanted->qp_num,
        .state = ToVerbs(qp.device->engine().QueryQp(*qp.queue).state),
        .qp_type = IBV_QPT_XRC_RECV,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .cond = PTHREAD_COND_INITIALIZER};
    qp.async_events.Open(Context::Of(context).async_events, &qp.qp_base);
    xrcd.Attach(qp, found->second);
    return 0;
  });
  return opened ? &opened->qp_base : nullptr;
}

}  // namespace

int CheckXrcd(const char* verb, const ibv_context* context, const ibv_xrcd* xrcd) {
  if (!xrcd || xrcd->context != context) {
    return Refuse(EINVAL, "%s: needs an XRC domain of this context", verb);
  }
  return CheckUsable(*static_cast<const Xrcd*>(xrcd)->device);
}

void Xrcd::Attach(Qp& qp, XrcTarget& target) {
  target.handles.push_back(&qp);
  qp.xrcd = this;
  qp.target = &target;
  ++users;
}

bool Xrcd::Detach(Qp& qp) {
  --users;
  std::erase(qp.target->handles, &qp);
  return qp.target->handles.empty();
}

void Xrcd::ReleaseInode() {
  if (inode_fd < 0) return;
  const int error = errno;
  close(std::exchange(inode_fd, -1));
  errno = error;
}

int Xrcd::Retire() {
  if (users > 0) return Refuse(EBUSY, "ibv_close_xrcd: %u QPs or SRQs still belong to it", users);
  XrcDomains::Get().Close(*this);
  ReleaseInode();
  return 0;
}

void AddXrcVerbs(abi::Operations& operations) {
  operations.open_xrcd = Failable<"ibv_open_xrcd", OpenXrcd>;
  operations.close_xrcd = Failable<"ibv_close_xrcd", CloseXrcd>;
  operations.open_qp = Failable<"ibv_open_qp", OpenQp>;
}

}  // namespace softrvt::provider::verbs
