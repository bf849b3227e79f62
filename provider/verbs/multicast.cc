// Attaching UD QPs to multicast groups. A group is its GID, and the LID is ignored.
#include <algorithm>
#include <cstring>

#include "provider/link/socket_address.h"
#include "provider/verbs/failable.h"

namespace softrvt::provider::verbs {
namespace {

int CheckArguments(const Qp& qp, const ibv_gid& gid, rvt::IpAddress& group) {
  if (adapter.max_mcast_grp == 0) return RefuseAsAbsent("multicast");
  std::memcpy(group.bytes.data(), gid.raw, group.bytes.size());
  if (qp.qp_base.qp_type != IBV_QPT_UD) return Refuse(EINVAL, "only a UD QP can be in a group");
  if (!group.is_multicast()) return Refuse(EINVAL, "%s is no multicast GID", TextOf(group).c_str());
  return CheckUsable(*qp.device);
}

int CheckRoom(const Multicast& multicast, size_t members) {
  if (members == 0 && multicast.groups() >= adapter.max_mcast_grp) {
    return RefuseAtLimit(adapter.max_mcast_grp, "max_mcast_grp");
  }
  if (members >= adapter.max_mcast_qp_attach) {
    return RefuseAtLimit(adapter.max_mcast_qp_attach, "max_mcast_qp_attach");
  }
  if (multicast.attachments() >= adapter.max_total_mcast_qp_attach) {
    return RefuseAtLimit(adapter.max_total_mcast_qp_attach, "max_total_mcast_qp_attach");
  }
  return 0;
}

int Attach(ibv_qp* handle, const ibv_gid* gid, uint16_t /*lid*/) {
  Qp& qp = Qp::Of(handle);
  rvt::IpAddress group;
  if (const int error = CheckArguments(qp, *gid, group)) return error;
  const Device::Lock lock(*qp.device);
  Multicast& multicast = qp.device->multicast();
  const std::span<const rvt::Qpn> members = multicast.MembersOf(group);
  if (std::ranges::count(members, qp.qpn()) > 0) return 0;
  if (const int error = CheckRoom(multicast, members.size())) return error;
  const int error = multicast.Attach(group, qp.qpn());
  return error ? Refuse(error, "ibv_attach_mcast: cannot open a port: %s", strerror(error)) : 0;
}

int Detach(ibv_qp* handle, const ibv_gid* gid, uint16_t /*lid*/) {
  Qp& qp = Qp::Of(handle);
  rvt::IpAddress group;
  // A program must be able to clean up after its device is removed, and in a forked child.
  if (qp.device->inherited()) return 0;
  if (const int error = CheckArguments(qp, *gid, group); error && !qp.device->removed())
    return error;
  const Device::Lock lock(*qp.device);
  if (qp.device->multicast().Detach(group, qp.qpn())) return 0;
  return Refuse(EINVAL, "ibv_detach_mcast: the QP is not attached to %s", TextOf(group).c_str());
}

}  // namespace

void AddMulticastVerbs(abi::Operations& operations) {
  operations.attach_mcast = Failable<"ibv_attach_mcast", Attach>;
  operations.detach_mcast = Failable<"ibv_detach_mcast", Detach>;
}

}  // namespace softrvt::provider::verbs
