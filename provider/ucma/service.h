// What the kernel's rdma_cm does for one process: identifiers, addresses, ports and events. The
// handshake itself is rvt::cm::Manager's.
#pragma once

#include <map>
#include <optional>

#include "provider/device/device.h"
#include "provider/ucma/address.h"
#include "provider/ucma/channel.h"
#include "rvt/cm/manager.h"

namespace softrvt::provider::ucma {

inline constexpr uint32_t kUdpQkey = 0x01234567;  // RDMA_UDP_QKEY

// An rdma_cm_id.
struct Identifier {
  enum class Stage { kIdle, kBound, kListening, kAddressResolved, kRouteResolved, kConnecting };

  uint32_t handle = 0;
  uint64_t uid = 0;  // the library's name for it; a passive one has none until it is accepted
  Channel* channel = nullptr;  // null until its request has been read
  uint16_t port_space = 0;
  rvt::QpType qp_type = rvt::QpType::kRc;
  Stage stage = Stage::kIdle;
  uint32_t events_reported = 0;

  Address source;
  Address destination;
  uint16_t held_port = 0;  // the UDP port that it keeps open
  rvt::cm::Id connection{};
  uint32_t qkey = kUdpQkey;
  uint32_t mtu = 0;
  uint32_t backlog = 0;  // how many more unread requests a listener takes

  bool reuse_address = false;
  bool one_family = false;
  uint8_t type_of_service = 0;
  std::optional<uint8_t> ack_timeout;

  bool has_device() const { return stage != Stage::kIdle && !source.is_wildcard(); }
  // Whether, bound in `family`, it leaves the other IP version alone.
  bool TakesOnly(sa_family_t family) const { return family == AF_INET || one_family; }
};

// Every method needs the process's lock. Those that return int give 0 or an errno.
class Service final : public Component, private rvt::cm::Client {
 public:
  Service(Device& device, bool never_give_up)
      : device_(device), never_give_up_(never_give_up), identity_(Identity::Read()) {}

  // identifiers.cc. `reader` is the program's descriptor of the channel that loses events.
  int Create(Channel& channel, const rdma_ucm_create_id& command,
             rdma_ucm_create_id_resp& response);
  Identifier* Find(uint32_t handle);
  void Destroy(Identifier& id, int reader);
  void DestroyAll(const Channel& channel);
  void Migrate(Identifier& id, Channel& to, int reader);
  bool TakeEvent(Channel& channel, int reader, rdma_ucm_event_resp& response);
  int SetOption(Identifier& id, const rdma_ucm_set_option& command);

  // binding.cc
  int Bind(Identifier& id, const rdma_ucm_bind_ip& command);
  int Listen(Identifier& id, const rdma_ucm_listen& command);
  int ResolveAddress(Identifier& id, const rdma_ucm_resolve_ip& command);
  int ResolveRoute(Identifier& id, const rdma_ucm_resolve_route& command);

  // connecting.cc
  int Connect(Identifier& id, const rdma_ucm_connect& command);
  int Accept(Identifier& id, const rdma_ucm_accept& command);
  int Reject(Identifier& id, const rdma_ucm_reject& command);
  int Notify(Identifier& id, const rdma_ucm_notify& command);
  int Disconnect(Identifier& id, const rdma_ucm_disconnect& command);

  // queries.cc
  int QueryRoute(Identifier& id, const rdma_ucm_query& command, rdma_ucm_query_route_resp& route);
  int QueryQpAttributes(Identifier& id, const rdma_ucm_init_qp_attr& command,
                        ib_uverbs_qp_attr& attributes);

 private:
  // identifiers.cc
  Identifier* NewIdentifier();
  void Post(Identifier& id, EventType type, int status = 0, rdma_ucm_event_resp response = {});
  rvt::Time NextDeadline() const override;
  void RunTimers() override { manager_->RunTimers(); }
  void OnUnreachable(const rvt::Route& route, rvt::Bytes start) override;
  void OnExit() override;
  uint64_t Random() override { return device_.scheduler().Random(); }

  // binding.cc
  int StartManager();
  int BindTo(Identifier& id, Address address, bool may_listen);
  int FindClash(const Identifier& id, const Address& address, bool may_share) const;
  uint16_t UnusedPort(const Identifier& id);
  int HoldPort(Identifier& id, uint16_t port);
  void ReleasePort(Identifier& id);
  Identifier* FindListener(uint64_t service_id, rvt::Bytes private_data);

  // events.cc
  rvt::cm::Admission Admit(uint64_t service_id, rvt::Bytes private_data) override;
  void OnEvent(const rvt::cm::Event& event) override;
  Identifier* Spawn(Identifier& listener, const rvt::cm::Event& event, rvt::Bytes private_data);
  void OnRequest(const rvt::cm::Event& event);
  void OnLookupReply(Identifier& id, const rvt::cm::LookupReply& reply);

  // queries.cc
  ib_uverbs_ah_attr AddressHandleOf(const Identifier& id) const;

  Device& device_;
  const bool never_give_up_;
  const Identity identity_;
  std::optional<rvt::cm::Manager> manager_;  // from the first bind on
  std::map<uint32_t, Identifier> identifiers_;
  uint32_t next_handle_ = 0;
  std::map<rvt::cm::Id, Identifier*> connections_;
  std::multimap<uint64_t, Identifier*> bound_;  // by service ID
  std::map<uint16_t, int> port_users_;
};

}  // namespace softrvt::provider::ucma
