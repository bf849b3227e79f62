// The ucma ABI, version 4: each command is a write(), and its reply goes through a pointer.
#include "provider/ucma/node.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <new>
#include <utility>

#include "provider/log.h"
#include "provider/process/auditor.h"
#include "provider/process/failures.h"
#include "provider/process/process.h"
#include "provider/shim/hooks.h"
#include "provider/ucma/service.h"

namespace softrvt::provider::ucma {
namespace {

constexpr uint32_t kResolveIbService = 23;  // a command that is newer than Debian 12's headers

// Commands and replies have grown at their ends, so a library may use shorter or longer ones.
struct Call {
  int fd;
  rvt::Bytes input;
  size_t reply_bytes;
  const char* name = nullptr;  // one of net::kCalls, if a `fail` rule can make it fail

  template <typename Command>
  Command As() const {
    Command command = {};
    std::memcpy(&command, input.data(), std::min(input.size(), sizeof command));
    return command;
  }
  template <typename Response>
  int Reply(uint64_t address, const Response& response) const {
    if (address == 0) return EFAULT;
    std::memcpy(reinterpret_cast<void*>(address), &response,
                std::min(reply_bytes, sizeof response));
    return 0;
  }
};

const char* NameOf(uint32_t command, const Call& call) {
  static constexpr std::pair<uint32_t, const char*> kNames[] = {
      {RDMA_USER_CM_CMD_CREATE_ID, "rdma_create_id"},
      {RDMA_USER_CM_CMD_DESTROY_ID, "rdma_destroy_id"},
      {RDMA_USER_CM_CMD_MIGRATE_ID, "rdma_migrate_id"},
      {RDMA_USER_CM_CMD_SET_OPTION, "rdma_set_option"},
      {RDMA_USER_CM_CMD_BIND_IP, "rdma_bind_addr"},
      {RDMA_USER_CM_CMD_LISTEN, "rdma_listen"},
      {RDMA_USER_CM_CMD_RESOLVE_IP, "rdma_resolve_addr"},
      {RDMA_USER_CM_CMD_RESOLVE_ROUTE, "rdma_resolve_route"},
      {RDMA_USER_CM_CMD_CONNECT, "rdma_connect"},
      {RDMA_USER_CM_CMD_REJECT, "rdma_reject"},
      {RDMA_USER_CM_CMD_NOTIFY, "rdma_notify"},
      {RDMA_USER_CM_CMD_DISCONNECT, "rdma_disconnect"},
      {RDMA_USER_CM_CMD_INIT_QP_ATTR, "rdma_init_qp_attr"},
      {RDMA_USER_CM_CMD_JOIN_IP_MCAST, "rdma_join_multicast"},
      {RDMA_USER_CM_CMD_GET_EVENT, "rdma_get_cm_event"}};
  if (command == RDMA_USER_CM_CMD_ACCEPT) {  // the active side's is empty
    return call.As<rdma_ucm_accept>().conn_param.valid ? "rdma_accept" : "rdma_establish";
  }
  const auto* found =
      std::ranges::find(kNames, command, [](const auto& each) { return each.first; });
  return found == std::end(kNames) ? nullptr : found->second;
}

// Returns the errno with which a rule makes the call fail, or 0. It needs the lock. A call with no
// device yet counts as one to the first.
int CountCall(const char* name, const Identifier* id = nullptr) {
  if (!name) return 0;
  Process& process = *Process::Get();
  Device& device = id && id->agent ? id->agent->device() : *process.devices().front();
  return process.Find<Failures>()->OnCall(device, name);
}

class File final : public shim::OpenFile {
 public:
  File(Scheduler& scheduler, Service& service, bool is_probe)
      : scheduler_(scheduler), service_(service), is_probe_(is_probe) {}
  Channel& channel() { return channel_; }

  ssize_t Write(int fd, const void* bytes, size_t count) override {
    if (scheduler_.inherited())
      return -Refuse(EACCES, "rdma_cm: the channel is a parent process's");
    rdma_ucm_cmd_hdr header;
    if (count < sizeof header) return -EINVAL;
    std::memcpy(&header, bytes, sizeof header);
    if (header.in > count - sizeof header) return -EINVAL;
    Call call = {fd, {static_cast<const uint8_t*>(bytes) + sizeof header, header.in}, header.out};
    if (!is_probe_ && Failures::MayStrike()) call.name = NameOf(header.cmd, call);
    int error = 0;
    try {
      error = header.cmd == RDMA_USER_CM_CMD_GET_EVENT ? GetEvent(call) : Serve(header.cmd, call);
    } catch (const std::bad_alloc&) {
      error = ENOMEM;
    }
    return error ? -error : static_cast<ssize_t>(count);
  }

  void Release() override {
    if (scheduler_.inherited()) return;
    const Scheduler::Lock lock(scheduler_);
    service_.DestroyAll(channel_);
    service_.Send();
    delete this;
  }

 private:
  int Serve(uint32_t command, const Call& call) {
    const Scheduler::Lock lock(scheduler_);
    const int error = Dispatch(command, call);
    service_.Send();
    return error;
  }

  int Dispatch(uint32_t command, const Call& call) {
    switch (command) {
      case RDMA_USER_CM_CMD_CREATE_ID:
        return Create(call);
      case RDMA_USER_CM_CMD_DESTROY_ID:
        return Destroy(call);
      case RDMA_USER_CM_CMD_MIGRATE_ID:
        return Migrate(call);
      case RDMA_USER_CM_CMD_SET_OPTION:
        return Run(call, &Service::SetOption);
      case RDMA_USER_CM_CMD_BIND_IP:
        return Run(call, &Service::Bind);
      case RDMA_USER_CM_CMD_LISTEN:
        return Run(call, &Service::Listen);
      case RDMA_USER_CM_CMD_RESOLVE_IP:
        return Run(call, &Service::ResolveAddress);
      case RDMA_USER_CM_CMD_RESOLVE_ROUTE:
        return Run(call, &Service::ResolveRoute);
      case RDMA_USER_CM_CMD_CONNECT:
        return Run(call, &Service::Connect);
      case RDMA_USER_CM_CMD_ACCEPT:
        return Run(call, &Service::Accept);
      case RDMA_USER_CM_CMD_REJECT:
        return Run(call, &Service::Reject);
      case RDMA_USER_CM_CMD_NOTIFY:
        return Run(call, &Service::Notify);
      case RDMA_USER_CM_CMD_DISCONNECT:
        return Run(call, &Service::Disconnect);
      case RDMA_USER_CM_CMD_QUERY_ROUTE:
        return Run(call, &Service::QueryRoute);
      case RDMA_USER_CM_CMD_INIT_QP_ATTR:
        return Run(call, &Service::QueryQpAttributes);
      case RDMA_USER_CM_CMD_BIND:  // librdmacm's probe for AF_IB; refused, it keeps to IP commands
        return EAFNOSUPPORT;
      case RDMA_USER_CM_CMD_JOIN_IP_MCAST:
        return Run(call, &Service::Join);
      case RDMA_USER_CM_CMD_LEAVE_MCAST:
        return Leave(call);
      case WriteEventCommand::kCode:
        return Run(call, &Service::WriteEvent);
      case kResolveIbService:
        return Refuse(EOPNOTSUPP, "rdma_resolve_addrinfo: RAI_SA needs a subnet administrator");
      default:
        return Refuse(ENOSYS, "rdma_cm: command %u is not supported", command);
    }
  }

  // Calls `step` with the identifier that a command names, which must be of this channel.
  template <typename Step>
  int With(const Call& call, uint32_t handle, Step step) {
    Identifier* id = service_.Find(handle);
    if (!id) return ENOENT;
    if (id->channel != &channel_) return EINVAL;
    const int error = CountCall(call.name, id);
    return error ? error : step(*id);
  }

  template <typename Step>
  int WithLive(const Call& call, uint32_t handle, Step step) {
    return With(call, handle, [&](Identifier& id) {
      const bool gone = id.agent && id.agent->device().removed();
      return gone ? Refuse(ENODEV, "rdma_cm: the identifier's device has been removed") : step(id);
    });
  }

  template <typename Command>
  int Run(const Call& call, int (Service::*method)(Identifier&, const Command&)) {
    const auto command = call.As<Command>();
    return WithLive(call, command.id,
                    [&](Identifier& id) { return (service_.*method)(id, command); });
  }

  template <typename Command, typename Response>
  int Run(const Call& call, int (Service::*method)(Identifier&, const Command&, Response&)) {
    const auto command = call.As<Command>();
    return WithLive(call, command.id, [&](Identifier& id) {
      Response response = {};
      const int error = (service_.*method)(id, command, response);
      return error ? error : call.Reply(command.response, response);
    });
  }

  int Create(const Call& call) {
    if (const int error = CountCall(call.name)) return error;
    const auto command = call.As<rdma_ucm_create_id>();
    rdma_ucm_create_id_resp response = {};
    const int error = service_.Create(channel_, command, response);
    return error ? error : call.Reply(command.response, response);
  }

  int Destroy(const Call& call) {
    const auto command = call.As<rdma_ucm_destroy_id>();
    return With(call, command.id, [&](Identifier& id) {
      const rdma_ucm_destroy_id_resp response = {id.events_reported};
      if (auto* own = reinterpret_cast<void*>(id.uid)) {
        Process::Get()->Find<Auditor>()->OnIdentifierDestroyed(own, id.events_reported);
      }
      service_.Destroy(id, call.fd);
      return call.Reply(command.response, response);
    });
  }

  int Leave(const Call& call) {
    const auto command = call.As<rdma_ucm_destroy_id>();
    rdma_ucm_destroy_id_resp response = {};
    const int error = service_.Leave(channel_, command.id, call.fd, response);
    return error ? error : call.Reply(command.response, response);
  }

  // It is written to the new channel, and names the old one.
  int Migrate(const Call& call) {
    const auto command = call.As<rdma_ucm_migrate_id>();
    const int old_fd = static_cast<int>(command.fd);
    Identifier* id = service_.Find(command.id);
    if (!id) return ENOENT;
    if (!id->channel || id->channel->file() != shim::Find()->FileOf(old_fd)) return EINVAL;
    if (const int error = CountCall(call.name, id)) return error;
    service_.Migrate(*id, channel_, old_fd);
    return call.Reply(command.response, rdma_ucm_migrate_resp{id->events_reported});
  }

  int GetEvent(const Call& call) {
    const uint64_t address = call.As<rdma_ucm_get_event>().response;
    if (address == 0) return EFAULT;
    if (call.name) {
      const Scheduler::Lock lock(scheduler_);
      if (const int error = CountCall(call.name)) return error;
    }
    const bool blocking = !(fcntl(call.fd, F_GETFL) & O_NONBLOCK);
    while (true) {
      pollfd entry = {-1, POLLIN};
      {
        const Scheduler::Lock lock(scheduler_);
        if (shim::Find()->FileOf(call.fd) == this) entry.fd = call.fd;
        rdma_ucm_event_resp response;
        if (service_.TakeEvent(channel_, entry.fd, response)) return call.Reply(address, response);
        if (blocking) scheduler_.HandOver();
      }
      const int error = Channel::Wait(entry.fd);
      if (error == EBADF && blocking) {
        // As in Linux, the call outlives a close by another thread, but now nothing can wake it.
        constexpr int kNapMs = 10;
        entry.fd = -1;
        if (poll(&entry, 1, kNapMs) < 0) return errno;
      } else if (error) {
        return error;
      }
    }
  }

  Scheduler& scheduler_;
  Service& service_;
  const bool is_probe_;
  Channel channel_{*this};
};

class Node final : public shim::DeviceNode {
 public:
  Options options;

  int Open(shim::OpenFile*& file) override try {
    Process* process = Process::Get();
    if (!process) return -errno;
    const Scheduler::Lock lock(process->scheduler());
    if (const int error = process->Find<Failures>()->Listen()) return -error;
    // librdmacm begins with a channel of its own, to probe for AF_IB. No program sees that fail.
    const bool is_probe = !std::exchange(opened_before_, true);
    if (!is_probe && Failures::MayStrike()) {
      if (const int error = CountCall("rdma_create_event_channel")) return -error;
    }
    Service* service = process->Find<Service>();
    if (!service) service = &process->Attach(std::make_unique<Service>(*process, options));
    auto opened = std::make_unique<File>(process->scheduler(), *service, is_probe);
    const int fd = opened->channel().Open();
    if (fd >= 0) file = opened.release();
    return fd;
  } catch (const std::bad_alloc&) {
    return -ENOMEM;
  }

 private:
  bool opened_before_ = false;
};

constinit Node node;

}  // namespace

void RegisterNode(const Options& options) {
  node.options = options;
  shim::Find()->SetNode(shim::Node::kConnectionManager, &node);
}

}  // namespace softrvt::provider::ucma
