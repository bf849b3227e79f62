#include "provider/verbs/path.h"

#include <atomic>

#include "provider/link/socket_address.h"
#include "provider/verbs/failable.h"

namespace softrvt::provider::verbs {
namespace {

int CheckGids(const Context& context, uint8_t source_index, const rvt::IpAddress& destination) {
  if (source_index >= context.gids.size() || context.gids[source_index] == rvt::IpAddress{}) {
    return Refuse(EINVAL, "there is no GID with index %u", source_index);
  }
  if (destination == rvt::IpAddress{})
    return Refuse(EINVAL, "is_global is set, but dgid is all zeros");
  if (destination.is_multicast()) return 0;
  const rvt::IpAddress& source = context.gids[source_index];
  if (source.is_v4() != destination.is_v4()) {
    return Refuse(EINVAL, "GID %u is %s and dgid is %s, of another IP version", source_index,
                  TextOf(source).c_str(), TextOf(destination).c_str());
  }
  return 0;
}

// With Ethernet, hardware would refuse such a path. Here it leads to this host, and the QPN says
// the rest.
int ResolveWithoutGid(uint16_t lid, rvt::IpAddress& destination) {
  if (adapter.require_gid) {
    static std::atomic_flag warned;
    if (!warned.test_and_set())
      Warn("under this --profile a path needs a GID (most programs take -g 0 or -x 0)");
    return errno = EINVAL;
  }
  if (!adapter.infiniband()) return 0;
  constexpr uint16_t kFirstMulticastLid = 0xc000;
  if (lid == 0 || lid >= kFirstMulticastLid) {
    return Refuse(EINVAL, "dlid is %#x, and a path without a GID needs a unicast LID", lid);
  }
  destination = Process::Get()->Find<Failures>()->PresentAddressOf(topology::PlaceOfLid(lid));
  return 0;
}

ibv_ah* CreateAh(ibv_pd* pd, ibv_ah_attr* given) {
  if (!given->is_global && !adapter.infiniband()) {
    static std::atomic_flag warned;
    if (!warned.test_and_set()) {
      Warn(
          "as on any RoCE device, an address handle needs a GID (most programs take -g 0 or -x 0)");
    }
    return Fail(EINVAL);
  }
  Device* device = Context::Of(pd->context).device();
  auto ah = std::make_unique<Ah>(pd);
  if (!device || CheckUsable(*device) != 0) return nullptr;
  const Device::Lock lock(*device);
  if (Resolve(pd->context, *device, *given, ah->path) != 0) return nullptr;
  return TakeOne(Context::Of(pd->context).ahs, adapter.max_ah, "max_ah") ? ah.release() : nullptr;
}

int DestroyAh(ibv_ah* ah) {
  --Context::Of(ah->context).ahs;
  delete static_cast<Ah*>(ah);
  return 0;
}

}  // namespace

int Resolve(ibv_context* context, Device& device, const ibv_ah_attr& given, Path& path) {
  if (given.port_num != kPort) {
    return Refuse(EINVAL, "ah_attr.port_num is %u, and the only port is %u", given.port_num, kPort);
  }
  rvt::IpAddress gid;
  if (given.is_global) {
    std::memcpy(gid.bytes.data(), given.grh.dgid.raw, gid.bytes.size());
    if (const int error = CheckGids(Context::Of(context), given.grh.sgid_index, gid)) return error;
    path.traffic_class = given.grh.traffic_class;
    path.global = true;
  } else if (const int error = ResolveWithoutGid(given.dlid, gid)) {
    return error;
  }
  const Addressing& addressing = device.addressing();
  if (!gid.is_multicast() && !addressing.CanReach(gid)) {
    static std::atomic_flag warned;
    if (!warned.test_and_set()) {
      Warn(
          "cannot reach %s from %s. Between hosts, give each side --addr with an address of its "
          "own, of the same IP version.",
          TextOf(gid).c_str(), TextOf(addressing.own()).c_str());
    }
    return errno = ENETUNREACH;
  }
  static_cast<provider::Path&>(path) = device.PathTo(gid);
  return 0;
}

void AddPathVerbs(abi::Operations& operations) {
  operations.create_ah = Failable<"ibv_create_ah", CreateAh>;
  operations.destroy_ah = Failable<"ibv_destroy_ah", DestroyAh>;
}

}  // namespace softrvt::provider::verbs
