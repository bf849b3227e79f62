// Opening, querying and closing the device.
#include <rdma/ib_user_verbs.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>

#include "provider/verbs/driver.h"
#include "provider/verbs/failable.h"
#include "provider/verbs/objects.h"
#include "rvt/wire/bytes.h"

namespace softrvt::provider::verbs {
namespace {

// An open /dev/infiniband/uverbsN. Creating a completion channel is the one verb that libibverbs
// always takes to the kernel.
class CommandFile final : public shim::OpenFile {
 public:
  size_t device_index = 0;

 private:
  ssize_t Write(int, const void* bytes, size_t count) override {
    struct {
      ib_uverbs_cmd_hdr header;
      uint64_t response;
    } command;
    if (count < sizeof command) return -EINVAL;
    std::memcpy(&command, bytes, sizeof command);
    if (command.header.command != IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL) return -EOPNOTSUPP;
    auto* response = reinterpret_cast<ib_uverbs_create_comp_channel_resp*>(command.response);
    const int error = Entry<CreateChannel>(device_index, response);
    return error ? -error : static_cast<ssize_t>(count);
  }

  static int CreateChannel(size_t device, ib_uverbs_create_comp_channel_resp* response) {
    if (const int error =
            Failures::MayStrike() ? CountCall(device, "ibv_create_comp_channel") : 0) {
      return error;
    }
    int fd = -1;
    if (!EventQueue::Create(EventQueue::Kind::kCompletion, fd)) return errno;
    response->fd = fd;
    return 0;
  }

  void Release() override { delete this; }
};

class VerbsNode final : public shim::DeviceNode {
  int Open(shim::OpenFile*& file) override try {
    auto opened = std::make_unique<CommandFile>();
    const int fd = eventfd(0, EFD_CLOEXEC);
    if (fd < 0) return -errno;
    file = opened.release();
    return fd;
  } catch (const std::bad_alloc&) {
    return -ENOMEM;
  }
};
constinit VerbsNode verbs_node;

// For a file of the generated tree that holds hex groups, such as "fe80:0000". Empty if missing.
std::vector<uint16_t> ReadHexGroups(const ibv_device& handle, const std::string& name) {
  std::vector<uint16_t> groups;
  if (FILE* file = fopen((handle.ibdev_path + ("/" + name)).c_str(), "re")) {
    for (uint16_t group = 0; fscanf(file, "%4hx:", &group) == 1;) groups.push_back(group);
    fclose(file);
  }
  return groups;
}

std::vector<rvt::IpAddress> ReadGids(const ibv_device& device) {
  for (std::vector<rvt::IpAddress> gids;;) {
    const auto groups = ReadHexGroups(device, "ports/1/gids/" + std::to_string(gids.size()));
    if (groups.size() != sizeof(ibv_gid) / 2) return gids;
    rvt::IpAddress& gid = gids.emplace_back();
    for (size_t i = 0; i < groups.size(); ++i) rvt::Store16(&gid.bytes[2 * i], groups[i]);
  }
}

__be64 ReadGuid(const ibv_device& handle) {
  uint64_t guid = 0;
  for (const uint16_t group : ReadHexGroups(handle, "node_guid")) guid = guid << 16 | group;
  return htobe64(guid);
}

int Attach(Context& state, ibv_context& context) {
  Process* process = Process::Get();
  if (!process) return errno;
  if (state.device_index >= process->devices().size()) return ENODEV;
  if (const int error =
          Failures::MayStrike() ? CountCall(state.device_index, "ibv_open_device") : 0) {
    return error;
  }
  if (auto* file = static_cast<CommandFile*>(shim::Find()->FileOf(context.cmd_fd))) {
    file->device_index = state.device_index;
  }
  state.async_events = EventQueue::Create(EventQueue::Kind::kAsync, context.async_fd);
  if (!state.async_events) return errno;
  const Device::Lock lock(*state.device());
  state.gids = ReadGids(*context.device);
  return state.Observe(*state.device());
}

ibv_context* OpenDevice(ibv_device* handle, int command_fd) {
  abi::Operations operations = {};
  for (const auto add : {AddDeviceVerbs, AddDomainVerbs, AddMemoryVerbs, AddDeviceMemoryVerbs,
                         AddPagingVerbs, AddCqVerbs, AddSrqVerbs, AddQpVerbs, AddQpStateVerbs,
                         AddPathVerbs, AddMulticastVerbs, AddPostVerbs, AddXrcVerbs}) {
    add(operations);
  }
  if (layer) layer->wrap(operations);
  auto state = std::make_unique<Context>();
  state->device_index = topology::DeviceNamed(handle->name).value_or(0);
  ibv_context* context = abi::NewContext(handle, command_fd, operations);
  if (!context) return nullptr;
  if (const int error = Attach(*state, *context)) {
    abi::DeleteContext(context);
    return Fail(error);
  }
  context->num_comp_vectors = 1;
  abi::DataOf(context) = state.release();
  return context;
}

// As the kernel does, this stops whatever the program has left. The structures stay the program's.
void CloseDevice(ibv_context* context) {
  const std::unique_ptr<Context> state(&Context::Of(context));
  if (Device* device = state->observed; !device->inherited()) {
    const Device::Lock lock(*device);
    for (const auto& all : state->resources) {
      for (const auto& [ordinal, resource] : all) {
        if (resource->device == device) resource->Retire();
      }
    }
    device->RemoveObserver(*state);
    Process::Get()->Find<Inventory>()->Remove(*state);
    device->Send();
  }
  abi::CloseContext(context);
  if (!layer || !layer->keep_context(context)) abi::FreeContext(context);
}

unsigned CapabilityFlags() {
  unsigned flags =
      IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN;
  if (adapter.max_srq > 0 && adapter.srq_resize) flags |= IBV_DEVICE_SRQ_RESIZE;
  if (adapter.has_xrc()) flags |= IBV_DEVICE_XRC;
  if (adapter.max_mw > 0) {  // without windows there is nothing to invalidate
    flags |= IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS;
  }
  return flags;
}

ibv_device_attr BasicAttributes(const ibv_device& handle) {
  const auto narrow = [](uint64_t limit) { return static_cast<int>(limit); };
  const __be64 guid = ReadGuid(handle);
  return {
      .fw_ver = "1.0.0",
      .node_guid = guid,
      .sys_image_guid = guid,
      .max_mr_size = adapter.max_mr_size,
      .page_size_cap = ~uint64_t{0xfff},
      .vendor_id = 0xffffff,  // no manufacturer's, so that no client takes us for real hardware
      .vendor_part_id = 1,
      .max_qp = narrow(adapter.max_qp),
      .max_qp_wr = narrow(adapter.max_qp_wr),
      .device_cap_flags = CapabilityFlags(),
      .max_sge = narrow(adapter.max_sge),
      .max_sge_rd = narrow(std::min(adapter.max_sge_rd, adapter.max_sge)),
      .max_cq = narrow(adapter.max_cq),
      .max_cqe = narrow(adapter.max_cqe),
      .max_mr = narrow(adapter.max_mr),
      .max_pd = narrow(adapter.max_pd),
      .max_qp_rd_atom = narrow(adapter.max_qp_rd_atom),
      .max_res_rd_atom =
          narrow(std::min(adapter.max_res_rd_atom, adapter.max_qp * adapter.max_qp_rd_atom)),
      .max_qp_init_rd_atom = narrow(adapter.max_qp_init_rd_atom),
      .atomic_cap = ToVerbs(adapter.atomic_cap),
      .max_mw = narrow(adapter.max_mw),
      .max_mcast_grp = narrow(adapter.max_mcast_grp),
      .max_mcast_qp_attach = narrow(adapter.max_mcast_qp_attach),
      .max_total_mcast_qp_attach = narrow(adapter.max_total_mcast_qp_attach),
      .max_ah = narrow(adapter.max_ah),
      .max_srq = narrow(adapter.max_srq),
      .max_srq_wr = adapter.max_srq > 0 ? narrow(adapter.max_srq_wr) : 0,
      .max_srq_sge = adapter.max_srq > 0 ? narrow(adapter.max_srq_sge) : 0,
      .max_pkeys = 1,
      .local_ca_ack_delay = 12,  // 17 ms, for a process that has to be scheduled first
      .phys_port_cnt = 1,
  };
}

ibv_odp_caps PagingCapabilities() {
  const uint32_t ud = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV |
                      (adapter.max_srq > 0 ? IBV_ODP_SUPPORT_SRQ_RECV : 0);
  const uint32_t uc = ud | IBV_ODP_SUPPORT_WRITE;
  const bool atomics = adapter.atomic_cap != topology::Atomics::kNone;
  const uint32_t rc = uc | IBV_ODP_SUPPORT_READ | (atomics ? IBV_ODP_SUPPORT_ATOMIC : 0);
  const uint64_t general = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
  if (!adapter.unreliable_paging) return {general, {rc, 0, IBV_ODP_SUPPORT_SEND}};
  return {general, {rc, adapter.uc ? uc : 0, ud}};
}

int QueryDevice(ibv_context* context, const ibv_query_device_ex_input* input,
                ibv_device_attr_ex* attributes, size_t size) {
  if ((input && input->comp_mask) || size < sizeof attributes->orig_attr) return EINVAL;
  const Device* device = Context::Of(context).device();
  if (const int error = device ? CheckUsable(*device) : errno) return error;
  ibv_device_attr_ex all = {.orig_attr = BasicAttributes(*context->device)};
  if (adapter.timestamps) {
    all.completion_timestamp_mask = ~uint64_t{0};
    all.hca_core_clock = 1'000'000;  // in kHz: timestamps are nanoseconds
  }
  all.device_cap_flags_ex = all.orig_attr.device_cap_flags;
  if (adapter.on_demand_paging) all.odp_caps = PagingCapabilities();
  if (adapter.has_xrc()) {
    all.xrc_odp_caps = all.odp_caps.per_transport_caps.rc_odp_caps & ~IBV_ODP_SUPPORT_RECV;
  }
  all.max_dm_size = adapter.max_dm_size;
  all.phys_port_cnt_ex = 1;
  // The caller may have been built with a shorter or a longer structure.
  std::memset(attributes, 0, size);
  std::memcpy(
      attributes, &all,
      std::min(size, offsetof(ibv_device_attr_ex, phys_port_cnt_ex) + sizeof all.phys_port_cnt_ex));
  return 0;
}

int QueryPort(ibv_context* context, uint8_t port, ibv_port_attr* attributes) {
  if (port != kPort) return Refuse(EINVAL, "ibv_query_port: there is no port %u", port);
  Device* device = Context::Of(context).device();
  if (!device) return errno;
  const Device::Lock lock(*device);
  if (const int error = CheckUsable(*device)) return error;
  const bool down = device->state().port_down;
  constexpr uint8_t kWidth1x = 1, kSpeed25Gbit = 32, kDisabled = 3, kLinkUp = 5;
  *attributes = {
      .state = down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
      .max_mtu = MtuCode(device->max_mtu()),
      .active_mtu = MtuCode(device->port_mtu()),
      .gid_tbl_len = static_cast<int>(Context::Of(context).gids.size()),
      .port_cap_flags = IBV_PORT_CM_SUP,
      .max_msg_sz = static_cast<uint32_t>(adapter.max_msg_sz),
      .pkey_tbl_len = 1,
      .max_vl_num = 1,
      .active_width = kWidth1x,
      .active_speed = kSpeed25Gbit,
      .phys_state = down ? kDisabled : kLinkUp,
  };
  if (adapter.require_gid) attributes->flags = IBV_QPF_GRH_REQUIRED;
  if (adapter.infiniband()) {
    attributes->link_layer = IBV_LINK_LAYER_INFINIBAND;
    attributes->lid = topology::LidOf(device->addressing().own());
    attributes->sm_lid = 1;
  } else {
    attributes->link_layer = IBV_LINK_LAYER_ETHERNET;
    attributes->port_cap_flags |= IBV_PORT_IP_BASED_GIDS;
  }
  return 0;
}

int QueryClock(ibv_context* context, ibv_values_ex* values) {
  if (!adapter.timestamps) return RefuseAsAbsent("clock");
  if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) return EINVAL;
  Device* device = Context::Of(context).device();
  if (!device) return errno;
  const Device::Lock lock(*device);
  // As on adapters, the raw count of ticks is all in tv_nsec.
  values->raw_clock = {0, device->engine().now().time_since_epoch().count()};
  return 0;
}

void OnAsyncEventRead(ibv_context* context, ibv_async_event*) {
  RefillAfterRead(*Context::Of(context).async_events);
}

}  // namespace

void AddDeviceVerbs(abi::Operations& operations) {
  operations.free_context = Entry<CloseDevice>;
  operations.query_device_ex = Failable<"ibv_query_device", QueryDevice>;
  operations.query_port = Failable<"ibv_query_port", QueryPort>;
  operations.query_rt_values = Failable<"ibv_query_rt_values_ex", QueryClock>;
  operations.async_event = Entry<OnAsyncEventRead>;
}

void RegisterDevice(const topology::Adapter& as, bool allow_untested_rdma_core) {
  adapter = as;
  if (abi::RegisterDriver(Entry<OpenDevice>, allow_untested_rdma_core)) {
    shim::Find()->SetNode(shim::Node::kVerbs, &verbs_node);
  }
}

}  // namespace softrvt::provider::verbs
