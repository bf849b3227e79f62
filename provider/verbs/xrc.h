// XRC domains. Each is private to a process, as its engine is.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "provider/verbs/objects.h"

namespace softrvt::provider::verbs {

// An XRC_RECV QP. It lasts until its last handle is destroyed, and each handle gets its events.
struct XrcTarget final : EventTarget {
  void OnAsyncEvent(rvt::AsyncEvent event) override {
    for (Qp* handle : handles) handle->OnAsyncEvent(event);
  }

  std::vector<Qp*> handles;
};

struct XrcDomain {
  using File = std::tuple<size_t, dev_t, ino_t>;  // the RDMA device's index, and an inode

  rvt::Xrcd id{};
  std::optional<File> file;
  std::map<rvt::Qpn, XrcTarget> targets;
};

// One opening of a domain.
struct Xrcd final : ibv_xrcd, Resource {
  explicit Xrcd(ibv_context* owner) : ibv_xrcd{owner} {}
  ~Xrcd() override { ReleaseInode(); }
  int Retire() override;
  void ReleaseInode();

  // Makes `qp` a handle of `target`.
  void Attach(Qp& qp, XrcTarget& target);
  // True if it was the last handle.
  bool Detach(Qp& qp);

  std::shared_ptr<XrcDomain> domain;
  int inode_fd = -1;   // so that no new file gets the inode's number
  uint32_t users = 0;  // SRQs and handles of QPs
};

// Returns 0 if `verb` may use the domain, or an errno.
int CheckXrcd(const char* verb, const ibv_context* context, const ibv_xrcd* xrcd);

}  // namespace softrvt::provider::verbs
