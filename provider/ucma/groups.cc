// Joining and leaving multicast groups.
#include <algorithm>
#include <cerrno>

#include "provider/log.h"
#include "provider/ucma/service.h"

namespace softrvt::provider::ucma {

int Service::Join(Identifier& id, const rdma_ucm_join_ip_mcast& command,
                  rdma_ucm_create_id_resp& response) {
  using enum Identifier::Stage;
  if (!id.has_device || (id.stage != kBound && id.stage != kAddressResolved)) {
    return Refuse(EINVAL,
                  "rdma_join_multicast: it must follow rdma_resolve_addr, or a bind to a device");
  }
  if (id.qp_type != rvt::QpType::kUd) {
    return Refuse(EINVAL, "rdma_join_multicast: only an identifier for UD can join");
  }
  const std::optional<Address> group = Address::Load(command.addr);
  if (!group || !group->ip.is_multicast()) {
    return Refuse(EINVAL, "rdma_join_multicast: that is no multicast address");
  }

  do {
    response.id = ++last_membership_;
  } while (response.id == 0 || !memberships_.emplace(response.id, Membership{id.handle}).second);
  rdma_ucm_event_resp event = {
      .uid = command.uid, .id = id.handle, .event = rvt::Raw(EventType::kMulticastJoin)};
  event.param.ud = {
      .qp_num = rvt::Raw(rvt::kMulticastQpn), .qkey = id.qkey, .ah_attr = AddressHandleOf(id)};
  std::ranges::copy(group->ip.bytes, event.param.ud.ah_attr.grh.dgid);
  id.channel->Push({id.handle, event, response.id});
  return 0;
}

int Service::Leave(Channel& channel, uint32_t membership, int reader,
                   rdma_ucm_destroy_id_resp& response) {
  const auto found = memberships_.find(membership);
  if (found == memberships_.end()) return ENOENT;
  if (Find(found->second.owner)->channel != &channel) return EINVAL;
  channel.WithdrawJoin(membership, reader);
  response.events_reported = found->second.events_reported;
  memberships_.erase(found);
  return 0;
}

}  // namespace softrvt::provider::ucma
