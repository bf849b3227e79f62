#include "provider/verbs/path.h"

#include <atomic>

#include "provider/link/socket_address.h"
#include "provider/verbs/operations.h"

namespace softrvt::provider::verbs {
namespace {

int CheckGids(const Context& context, uint8_t source_index, const rvt::IpAddress& destination) {
  if (source_index >= context.gids.size() || context.gids[source_index] == rvt::IpAddress{}) {
    return Refuse(EINVAL, "there is no GID with index %u", source_index);
  }
  if (destination == rvt::IpAddress{})
    return Refuse(EINVAL, "is_global is set, but dgid is all zeros");
  constexpr uint8_t kV6Multicast = 0xff, kV4Multicast = 0xe;
  if (destination.is_v4() ? destination.bytes[12] >> 4 == kV4Multicast
                          : destination.bytes[0] == kV6Multicast) {
    return Refuse(EOPNOTSUPP, "multicast is not supported");
  }
  const rvt::IpAddress& source = context.gids[source_index];
  if (source.is_v4() != destination.is_v4()) {
    return Refuse(EINVAL, "GID %u is %s and dgid is %s, of another IP version", source_index,
                  TextOf(source).c_str(), TextOf(destination).c_str());
  }
  return 0;
}

ibv_ah* CreateAh(ibv_pd* pd, ibv_ah_attr* given) {
  if (!given->is_global) {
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
  return TakeOne(Context::Of(pd->context).ahs, kMaxAhs, "max_ah") ? ah.release() : nullptr;
}

int DestroyAh(ibv_ah* ah) {
  --Context::Of(ah->context).ahs;
  delete static_cast<Ah*>(ah);
  return 0;
}

}  // namespace

// A path without a GRH, which hardware would refuse, leads to this host: the QPN says the rest.
int Resolve(ibv_context* context, Device& device, const ibv_ah_attr& given, Path& path) {
  if (given.port_num != kPort) {
    return Refuse(EINVAL, "ah_attr.port_num is %u, and the only port is %u", given.port_num, kPort);
  }
  rvt::IpAddress gid;
  if (given.is_global) {
    std::memcpy(gid.bytes.data(), given.grh.dgid.raw, gid.bytes.size());
    if (const int error = CheckGids(Context::Of(context), given.grh.sgid_index, gid)) return error;
    path.traffic_class = given.grh.traffic_class;
  }
  const Addressing& addressing = device.addressing();
  if (!addressing.CanReach(gid)) {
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
  operations.create_ah = Entry<CreateAh>;
  operations.destroy_ah = Entry<DestroyAh>;
}

}  // namespace softrvt::provider::verbs
