// A context's resources, as the kernel describes its own to `rdma resource`.
#include <rdma/rdma_netlink.h>

#include <algorithm>
#include <map>
#include <vector>

#include "provider/verbs/objects.h"
#include "provider/verbs/xrc.h"

namespace softrvt::provider::verbs {
namespace {

using shim::Attributes;
using topology::Listed;

constexpr size_t kMaxQpsOfAnSrq = 256;  // that are named, for a message must fit a page

class Lister {
 public:
  Lister(Context& context, Inventory& inventory)
      : context_(context), device_(*context.observed), inventory_(inventory) {}

  void ListAll() {
    Attributes none;
    inventory_.List(device_, Listed::kContext, context_.listed_as, none);
    for (const auto& [id, pd] : context_.domains) List(*pd);
    ListEach<Qp>(Kind::kQp);  // first, since it notes who uses the SRQs
    ListEach<Cq>(Kind::kCq);
    ListEach<Srq>(Kind::kSrq);
    ListEach<Mr>(Kind::kMr);
  }

 private:
  template <typename Object>
  void ListEach(Kind kind) {
    for (const auto& [ordinal, resource] : context_.all(kind)) {
      if (resource->device == &device_) List(*static_cast<Object*>(resource));
    }
  }

  Attributes WithPd(const PdUse& domain) {
    Attributes attributes;
    uint32_t& number = context_.domains.at(domain.id())->listed_as;
    attributes.Put32(RDMA_NLDEV_ATTR_RES_PDN, Inventory::NumberOf(device_, Listed::kPd, number));
    return attributes;
  }

  Attributes WithUsers(uint64_t users) const {
    Attributes attributes;
    attributes.Put32(RDMA_NLDEV_ATTR_RES_CTXN, context_.listed_as);
    attributes.Put64(RDMA_NLDEV_ATTR_RES_USECNT, users);
    return attributes;
  }

  void List(Pd& pd) {
    Attributes attributes = WithUsers(pd.users);
    inventory_.List(device_, Listed::kPd, pd.listed_as, attributes);
  }

  void List(Qp& qp) {
    if (qp.target && (!qp.target->is_home() || qp.target->handles().front() != &qp)) return;
    const ibv_qp& base = qp.qp_base;
    const rvt::QpAttributes now = device_.engine().QueryQp(*qp.queue);
    Attributes attributes = qp.domain ? WithPd(*qp.domain) : Attributes();
    if (now.state != rvt::QpState::kReset) attributes.Put32(RDMA_NLDEV_ATTR_PORT_INDEX, kPort);
    attributes.Put8(RDMA_NLDEV_ATTR_RES_TYPE, base.qp_type);
    attributes.Put8(RDMA_NLDEV_ATTR_RES_STATE, ToVerbs(now.state));
    attributes.Put32(RDMA_NLDEV_ATTR_RES_SQ_PSN, now.sq_psn);
    if (base.qp_type != IBV_QPT_UD) {
      attributes.Put32(RDMA_NLDEV_ATTR_RES_RQPN, rvt::Raw(now.destination_qpn));
      attributes.Put32(RDMA_NLDEV_ATTR_RES_RQ_PSN, now.rq_psn);
      attributes.Put8(RDMA_NLDEV_ATTR_RES_PATH_MIG_STATE, IBV_MIG_MIGRATED);
    }
    uint32_t number = base.qp_num;
    inventory_.List(device_, Listed::kQp, number, attributes);
    if (base.srq) srq_users_[base.srq].push_back(number);
  }

  void List(Cq& cq) {
    Attributes attributes = WithUsers(cq.qps);
    attributes.Put32(RDMA_NLDEV_ATTR_RES_CQE, cq.cqe);
    inventory_.List(device_, Listed::kCq, cq.listed_as, attributes);
  }

  void List(Srq& srq) {
    std::vector<uint32_t>& users = srq_users_[&srq];
    users.resize(std::min(users.size(), kMaxQpsOfAnSrq));
    Attributes qps;
    for (const uint32_t qpn : users) {
      Attributes entry;
      entry.Put32(RDMA_NLDEV_ATTR_RES_LQPN, qpn);
      qps.Nest(RDMA_NLDEV_ATTR_RES_QP_ENTRY, entry);
    }
    Attributes attributes = WithPd(srq.domain);
    attributes.Put8(RDMA_NLDEV_ATTR_RES_TYPE, srq.xrcd ? IBV_SRQT_XRC : IBV_SRQT_BASIC);
    attributes.Nest(RDMA_NLDEV_ATTR_RES_QP, qps);
    inventory_.List(device_, Listed::kSrq, srq.listed_as, attributes);
  }

  void List(Mr& mr) {
    Attributes attributes = WithPd(*mr.domain);
    attributes.Put32(RDMA_NLDEV_ATTR_RES_LKEY, mr.handle);
    attributes.Put32(RDMA_NLDEV_ATTR_RES_RKEY, mr.rkey);
    attributes.Put64(RDMA_NLDEV_ATTR_RES_IOVA, mr.attributes.iova);
    attributes.Put64(RDMA_NLDEV_ATTR_RES_MRLEN, mr.attributes.length);
    inventory_.List(device_, Listed::kMr, mr.listed_as, attributes);
  }

  Context& context_;
  Device& device_;
  Inventory& inventory_;
  std::map<const ibv_srq*, std::vector<uint32_t>> srq_users_;
};

}  // namespace

void Context::AddTo(Inventory& inventory) { Lister(*this, inventory).ListAll(); }

}  // namespace softrvt::provider::verbs
