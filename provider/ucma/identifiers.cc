// The life of an identifier, and of its events.
#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "provider/log.h"
#include "provider/process/reserve.h"
#include "provider/ucma/service.h"

namespace softrvt::provider::ucma {
namespace {

constexpr uint32_t kMaxHandles = 1 << 16;  // the size of librdmacm's table
constexpr int kMaxDrainRounds = 64;
constexpr rvt::Duration kProbeInterval = std::chrono::seconds(1);

std::optional<rvt::QpType> QpTypeOf(const rdma_ucm_create_id& command) {
  if (command.ps == RDMA_PS_TCP) return rvt::QpType::kRc;
  if (command.ps == RDMA_PS_UDP || command.ps == RDMA_PS_IPOIB) return rvt::QpType::kUd;
  if (command.ps != RDMA_PS_IB) return std::nullopt;
  if (command.qp_type == IBV_QPT_RC) return rvt::QpType::kRc;
  if (command.qp_type == IBV_QPT_UC) return rvt::QpType::kUc;
  if (command.qp_type == IBV_QPT_UD) return rvt::QpType::kUd;
  return std::nullopt;
}

template <typename Value>
std::optional<Value> OptionValue(const rdma_ucm_set_option& command) {
  if (command.optlen != sizeof(Value) || command.optval == 0) return std::nullopt;
  Value value;
  std::memcpy(&value, reinterpret_cast<const void*>(command.optval), sizeof value);
  return value;
}

}  // namespace

Service::Service(Process& process, const Options& options)
    : process_(process), started_(process.scheduler().Now()), port_space_(options.board_file) {
  const rvt::cm::Config config = {.never_give_up = options.never_give_up,
                                  .probe_interval = kProbeInterval,
                                  .hears_of_deaths = options.virtual_time};
  for (const auto& device : process.devices()) {
    agents_.push_back(&device->Attach(std::make_unique<Agent>(*this, *device, config)));
  }
  process.Find<Inventory>()->Add(*this);
}

void Service::Send() {
  for (const auto& device : process_.devices()) device->Send();
}

int Service::Create(Channel& channel, const rdma_ucm_create_id& command,
                    rdma_ucm_create_id_resp& response) {
  const std::optional<rvt::QpType> qp_type = QpTypeOf(command);
  if (!qp_type) return Refuse(EINVAL, "rdma_create_id: unsupported port space or QP type");
  if (MemoryIsShort()) return Refuse(ENOMEM, "rdma_create_id: the process is out of memory");
  Identifier* id = NewIdentifier();
  if (!id) return Refuse(ENOMEM, "rdma_create_id: a process can have %u identifiers", kMaxHandles);
  id->uid = command.uid;
  id->channel = &channel;
  id->port_space = command.ps;
  id->qp_type = *qp_type;
  response.id = id->handle;
  return 0;
}

Identifier* Service::NewIdentifier() {
  if (identifiers_.size() == kMaxHandles) return nullptr;
  // librdmacm frees its table entry after DESTROY_ID, so a handle is not reused at once.
  // The table itself never shrinks, so handles go round in a ring that is only as large as needed.
  const auto ring = std::clamp<uint32_t>(2 * identifiers_.size(), 1024, kMaxHandles);
  while (identifiers_.contains(next_handle_ %= ring)) ++next_handle_;
  Identifier& id = identifiers_[next_handle_];
  id.handle = next_handle_++;
  id.mtu = agents_.front()->device().port_mtu();
  return &id;
}

Identifier* Service::Find(uint32_t handle) {
  const auto found = identifiers_.find(handle);
  return found == identifiers_.end() ? nullptr : &found->second;
}

void Service::Destroy(Identifier& id, int reader) {
  if (id.channel) {
    for (const PendingEvent& event : id.channel->Withdraw(id.handle, reader)) {
      if (event.response.id != id.handle) Destroy(*Find(event.response.id), reader);
    }
  }
  if (id.agent && id.agent->connections().erase(id.connection)) {
    id.agent->manager().Destroy(id.connection);
  }
  const auto [first, last] = bound_.equal_range(rvt::cm::ServiceId(id.port_space, id.source.port));
  const auto binding = std::find_if(first, last, [&](auto entry) { return entry.second == &id; });
  if (binding != last) bound_.erase(binding);
  for (const auto& [agent, ticket] : id.claims) port_space_.Release(ticket);
  ReleasePublicPort(id);
  std::erase_if(memberships_, [&](const auto& entry) { return entry.second.owner == id.handle; });
  identifiers_.erase(uint32_t{id.handle});
}

void Service::DestroyAll(const Channel& channel) {
  std::vector<Identifier*> doomed;
  for (auto& [handle, id] : identifiers_) {
    if (id.channel == &channel) doomed.push_back(&id);
  }
  for (Identifier* id : doomed) Destroy(*id, /*reader=*/-1);
}

void Service::Migrate(Identifier& id, Channel& to, int reader) {
  for (const PendingEvent& event : id.channel->Withdraw(id.handle, reader)) to.Push(event);
  id.channel = &to;
}

void Service::Post(Identifier& id, EventType type, int status, rdma_ucm_event_resp response) {
  // As in Linux, a request that fails before it is accepted shows only as a failing accept.
  if (id.uid == 0 || !id.channel) return;
  response.uid = id.uid;
  response.id = id.handle;
  response.event = rvt::Raw(type);
  response.status = status;
  id.channel->Push({id.handle, response});
}

void Service::PostToAll(const Agent& agent, EventType type) {
  for (auto& [handle, id] : identifiers_) {
    if (id.agent == &agent && id.has_device) Post(id, type);
  }
}

bool Service::TakeEvent(Channel& channel, int reader, rdma_ucm_event_resp& response) {
  const std::optional<PendingEvent> event = channel.Pop(reader);
  if (!event) return false;
  response = event->response;
  Identifier& owner = *Find(event->owner);
  ++owner.events_reported;
  if (event->membership != 0) ++memberships_[event->membership].events_reported;
  if (EventType{response.event} == EventType::kConnectRequest) {
    ++owner.backlog;
    Find(response.id)->channel = &channel;
  } else if (EventType{response.event} == EventType::kDisconnected) {
    // The peer's last ACK left before its DREQ, but may still wait in another of our sockets.
    for (int round = 0; round < kMaxDrainRounds && process_.scheduler().PumpAll(); ++round) {
    }
  }
  return true;
}

int Service::WriteEvent(Identifier& id, const WriteEventCommand& command) {
  const EventType type{command.event};
  if (type != EventType::kUser && type != EventType::kInternal) return EINVAL;
  rdma_ucm_event_resp response = {};
  std::memcpy(&response.param, &command.argument, sizeof command.argument);
  Post(id, type, static_cast<int>(command.status), response);
  return 0;
}

int Service::SetOption(Identifier& id, const rdma_ucm_set_option& command) {
  if (command.level != RDMA_OPTION_ID) return ENOSYS;
  const std::optional<uint8_t> byte = OptionValue<uint8_t>(command);
  const std::optional<int> flag = OptionValue<int>(command);
  switch (command.optname) {
    case RDMA_OPTION_ID_TOS:
      if (!byte) return EINVAL;
      id.type_of_service = *byte;
      return 0;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      if (!byte || *byte > 31 || id.qp_type != rvt::QpType::kRc) return EINVAL;
      id.ack_timeout = byte;
      return 0;
    case RDMA_OPTION_ID_REUSEADDR:
      if (!flag || id.stage == Identifier::Stage::kListening) return EINVAL;
      if (!*flag && id.stage != Identifier::Stage::kIdle) return EINVAL;
      id.reuse_address = *flag != 0;
      return 0;
    case RDMA_OPTION_ID_AFONLY:
      if (!flag || id.stage > Identifier::Stage::kBound) return EINVAL;
      id.one_family = *flag != 0;
      return 0;
    default:
      return ENOSYS;
  }
}

}  // namespace softrvt::provider::ucma
