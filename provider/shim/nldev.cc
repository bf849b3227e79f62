#include "provider/shim/nldev.h"

#include <dirent.h>
#include <net/if.h>
#include <rdma/rdma_netlink.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "provider/shim/attributes.h"
#include "provider/shim/resources.h"

namespace softrvt::shim {
namespace {

constexpr uint32_t kMaxDevices = 256;  // more than a host can have
constexpr uint32_t kPort = 1;

struct ResourceKind {
  const char* name;
  uint16_t command, table, entry, number;
};

#define KIND(name, KIND, NUMBER)                                      \
  {name, RDMA_NLDEV_CMD_RES_##KIND##_GET, RDMA_NLDEV_ATTR_RES_##KIND, \
   RDMA_NLDEV_ATTR_RES_##KIND##_ENTRY, RDMA_NLDEV_ATTR_RES_##NUMBER}
// In the order of topology::Listed.
constexpr ResourceKind kKinds[topology::kListedKinds] = {
    KIND("pd", PD, PDN),          KIND("cq", CQ, CQN), KIND("qp", QP, LQPN),
    KIND("cm_id", CM_ID, CM_IDN), KIND("mr", MR, MRN), KIND("ctx", CTX, CTXN),
    KIND("srq", SRQ, SRQN)};
#undef KIND

// A device as sysfs shows it, through the shim's own calls.
class Device {
 public:
  explicit Device(uint32_t index) : index_(index) {
    snprintf(name_, sizeof name_, "softrvt%u", index);
  }

  uint32_t index() const { return index_; }
  bool exists() { return *Text("node_type") != '\0'; }
  bool is_infiniband() { return strcmp(Text("ports/1/link_layer"), "InfiniBand") == 0; }

  // These two return a buffer that the next call overwrites.
  const char* PathOf(const char* file) {
    snprintf(path_, sizeof path_, "/sys/class/infiniband/%s/%s", name_, file);
    return path_;
  }
  const char* Text(const char* file) {
    *text_ = '\0';
    if (FILE* stream = fopen(PathOf(file), "re")) {
      if (fgets(text_, sizeof text_, stream)) text_[strcspn(text_, "\n")] = '\0';
      fclose(stream);
    }
    return text_;
  }

  uint64_t Number(const char* file) { return strtoull(Text(file), nullptr, 0); }

  // Scripts bind rdma_cm to this interface's address, and a loopback one would give them no device.
  const char* Interface() {
    for (int gid = 0;; ++gid) {
      char file[48];
      snprintf(file, sizeof file, "ports/1/gid_attrs/ndevs/%d", gid);
      if (*Text(file) == '\0') return "lo";
      if (strcmp(text_, "lo") != 0) return text_;
    }
  }

  // The first four groups of a GUID or a GID.
  uint64_t HexGroups(const char* file) {
    uint64_t value = 0;
    const char* next = Text(file);
    for (int group = 0; group < 4 && *next != '\0'; ++group) {
      char* end = nullptr;
      value = value << 16 | strtoul(next, &end, 16);
      next = end + (*end == ':');
    }
    return value;
  }

  Attributes Named() const {
    Attributes attributes;
    attributes.Put32(RDMA_NLDEV_ATTR_DEV_INDEX, index_);
    attributes.PutText(RDMA_NLDEV_ATTR_DEV_NAME, name_);
    return attributes;
  }

  // For a whole device, this attribute is the count of ports.
  Attributes WithPort() const {
    Attributes attributes = Named();
    attributes.Put32(RDMA_NLDEV_ATTR_PORT_INDEX, kPort);
    return attributes;
  }

 private:
  uint32_t index_;
  char name_[24];
  char path_[512];
  char text_[64];
};

Attributes DescribeDevice(Device& device) {
  Attributes attributes = device.WithPort();
  attributes.PutText(RDMA_NLDEV_ATTR_FW_VERSION, device.Text("fw_ver"));
  attributes.Put64(RDMA_NLDEV_ATTR_NODE_GUID, device.HexGroups("node_guid"));
  attributes.Put64(RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, device.HexGroups("sys_image_guid"));
  attributes.Put8(RDMA_NLDEV_ATTR_DEV_NODE_TYPE, device.Number("node_type"));
  attributes.PutText(RDMA_NLDEV_ATTR_DEV_PROTOCOL, device.is_infiniband() ? "ib" : "roce");
  return attributes;
}

Attributes DescribePort(Device& device) {
  Attributes attributes = device.WithPort();
  attributes.Put8(RDMA_NLDEV_ATTR_PORT_STATE, device.Number("ports/1/state"));
  attributes.Put8(RDMA_NLDEV_ATTR_PORT_PHYS_STATE, device.Number("ports/1/phys_state"));
  if (device.is_infiniband()) {
    attributes.Put64(RDMA_NLDEV_ATTR_CAP_FLAGS, device.Number("ports/1/cap_mask"));
    attributes.Put64(RDMA_NLDEV_ATTR_SUBNET_PREFIX, device.HexGroups("ports/1/gids/0"));
    attributes.Put32(RDMA_NLDEV_ATTR_LID, device.Number("ports/1/lid"));
    attributes.Put32(RDMA_NLDEV_ATTR_SM_LID, device.Number("ports/1/sm_lid"));
    attributes.Put8(RDMA_NLDEV_ATTR_LMC, device.Number("ports/1/lid_mask_count"));
  } else {
    const char* interface = device.Interface();
    attributes.Put32(RDMA_NLDEV_ATTR_NDEV_INDEX, if_nametoindex(interface));
    attributes.PutText(RDMA_NLDEV_ATTR_NDEV_NAME, interface);
  }
  return attributes;
}

Attributes DescribeCounters(Device& device) {
  Attributes table;
  dirent** entries = nullptr;
  const int count = scandir(device.PathOf("ports/1/hw_counters"), &entries, nullptr, alphasort);
  for (int i = 0; i < count; ++i) {
    if (const char* name = entries[i]->d_name; *name != '.' && strcmp(name, "lifespan") != 0) {
      char file[NAME_MAX + 32];
      snprintf(file, sizeof file, "ports/1/hw_counters/%s", name);
      Attributes entry;
      entry.PutText(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME, name);
      entry.Put64(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE, device.Number(file));
      table.Nest(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY, entry);
    }
    free(entries[i]);
  }
  free(static_cast<void*>(entries));
  Attributes attributes = device.WithPort();
  attributes.Nest(RDMA_NLDEV_ATTR_STAT_HWCOUNTERS, table);
  return attributes;
}

template <typename Step>
void ForEachResourceOf(const Device& device, Step step) {
  struct Visitor final : ResourceVisitor {
    Visitor(uint32_t device, Step& step) : device(device), step(step) {}
    void Visit(const topology::Record& record, const uint8_t* attributes) override {
      if (record.device == device) step(record, attributes);
    }
    uint32_t device;
    Step& step;
  } visitor(device.index(), step);
  VisitResources(visitor);
}

Attributes SumUpResources(Device& device) {
  uint64_t counts[topology::kListedKinds] = {};
  ForEachResourceOf(device, [&](const topology::Record& record, const uint8_t*) {
    ++counts[static_cast<size_t>(record.kind)];
  });
  Attributes table;
  for (size_t kind = 0; kind < topology::kListedKinds; ++kind) {
    Attributes entry;
    entry.PutText(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, kKinds[kind].name);
    entry.Put64(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR, counts[kind]);
    table.Nest(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY, entry);
  }
  Attributes attributes = device.Named();
  attributes.Nest(RDMA_NLDEV_ATTR_RES_SUMMARY, table);
  return attributes;
}

// The methods that return int give 0 or an errno.
class Exchange {
 public:
  Exchange(const nlmsghdr& request, uint32_t port_id, FILE* reply)
      : request_(request), port_id_(port_id), reply_(reply) {}

  void Answer() {
    const int error = RDMA_NL_GET_CLIENT(request_.nlmsg_type) == RDMA_NL_NLDEV
                          ? Serve(RDMA_NL_GET_OP(request_.nlmsg_type))
                          : EOPNOTSUPP;
    if (!error && is_dump()) {
      Send(NLMSG_DONE, &error, sizeof error);
    } else if (error || (request_.nlmsg_flags & NLM_F_ACK)) {
      const nlmsgerr outcome = {-error, request_};
      Send(NLMSG_ERROR, &outcome, sizeof outcome, NLM_F_CAPPED);
    }
  }

 private:
  bool is_dump() const { return (request_.nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP; }

  std::optional<uint32_t> Given(uint16_t type) const {
    const auto* bytes = reinterpret_cast<const uint8_t*>(&request_);
    for (size_t offset = NLMSG_HDRLEN;
         offset + NLA_HDRLEN + sizeof(uint32_t) <= request_.nlmsg_len;) {
      const auto* header = reinterpret_cast<const nlattr*>(bytes + offset);
      if (header->nla_len < NLA_HDRLEN) break;
      if (header->nla_type == type) return *reinterpret_cast<const uint32_t*>(header + 1);
      offset += NLA_ALIGN(header->nla_len);
    }
    return std::nullopt;
  }

  void Send(uint16_t type, const void* payload, uint32_t size, uint16_t flags = NLM_F_MULTI) {
    const nlmsghdr header = {static_cast<uint32_t>(NLMSG_LENGTH(size)), type, flags,
                             request_.nlmsg_seq, port_id_};
    fwrite(&header, sizeof header, 1, reply_);
    fwrite(payload, size, 1, reply_);
  }

  int Send(const Attributes& attributes) {
    Send(request_.nlmsg_type, attributes.data(), attributes.size(), is_dump() ? NLM_F_MULTI : 0);
    return 0;
  }

  int Serve(int command) {
    if (command == RDMA_NLDEV_CMD_SYS_GET) {
      Attributes system;
      system.Put8(RDMA_NLDEV_SYS_ATTR_NETNS_MODE, 1);  // shared
      system.Put8(RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, 1);
      return Send(system);
    }
    if (const std::optional<uint32_t> index = Given(RDMA_NLDEV_ATTR_DEV_INDEX)) {
      Device device(*index);
      const bool valid = device.exists() && Given(RDMA_NLDEV_ATTR_PORT_INDEX).value_or(0) <= kPort;
      return valid ? Serve(command, device) : EINVAL;
    }
    if (!is_dump()) return EOPNOTSUPP;
    for (uint32_t index = 0; index < kMaxDevices; ++index) {
      Device device(index);
      if (const int error = device.exists() ? Serve(command, device) : 0) return error;
    }
    return 0;
  }

  int Serve(int command, Device& device) {
    switch (command) {
      case RDMA_NLDEV_CMD_GET:
        return Send(DescribeDevice(device));
      case RDMA_NLDEV_CMD_PORT_GET:
        return Send(DescribePort(device));
      case RDMA_NLDEV_CMD_RES_GET:
        return Send(SumUpResources(device));
      case RDMA_NLDEV_CMD_STAT_GET:  // no QP or MR has counters of its own
        if (Given(RDMA_NLDEV_ATTR_STAT_RES)) return is_dump() ? 0 : EOPNOTSUPP;
        [[fallthrough]];
      case RDMA_NLDEV_CMD_STAT_GET_STATUS:
        return Send(DescribeCounters(device));
      default:
        break;
    }
    for (const ResourceKind& kind : kKinds) {
      if (command == kind.command) return ListResources(kind, device);
    }
    return EOPNOTSUPP;
  }

  int ListResources(const ResourceKind& kind, const Device& device) {
    const std::optional<uint32_t> wanted = Given(kind.number);
    bool found = false;
    ForEachResourceOf(device, [&](const topology::Record& record, const uint8_t* described) {
      if (&kKinds[static_cast<size_t>(record.kind)] != &kind) return;
      if (!is_dump() && wanted != record.number) return;
      found = true;
      Attributes message = device.Named(), entry, table;
      Attributes& resource = is_dump() ? entry : message;
      resource.Put32(kind.number, record.number);
      resource.Append(described, record.attribute_bytes);
      if (is_dump()) {
        table.Nest(kind.entry, entry);
        message.Nest(kind.table, table);
      }
      Send(message);
    });
    return found || is_dump() ? 0 : ENOENT;
  }

  const nlmsghdr& request_;
  const uint32_t port_id_;
  FILE* const reply_;
};

}  // namespace

void AnswerNldev(const nlmsghdr& request, uint32_t port_id, FILE* reply) {
  Exchange(request, port_id, reply).Answer();
}

}  // namespace softrvt::shim
