// What the kernel's rdma_cm does for one process: identifiers, addresses, ports and events. The
// handshake itself is rvt::cm::Manager's.
#pragma once

#include <map>
#include <optional>

#include "provider/process/inventory.h"
#include "provider/process/process.h"
#include "provider/ucma/address.h"
#include "provider/ucma/agent.h"
#include "provider/ucma/channel.h"
#include "provider/ucma/node.h"
#include "provider/ucma/port_space.h"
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
  std::map<size_t, uint32_t> listed_as;  // by the Inventory, on each device

  Address source;
  Address destination;
  Agent* agent = nullptr;   // null while any device will do
  bool has_device = false;  // as the program sees it
  std::map<Agent*, PortSpace::Ticket> claims;
  uint16_t public_port = 0;  // the UDP port that it keeps open
  bool came_early = false;   // its request has yet to find a listener
  rvt::cm::Id connection{};
  uint32_t qkey = kUdpQkey;
  uint32_t mtu = 0;
  uint32_t backlog = 0;  // how many more unread requests a listener takes

  bool reuse_address = false;
  bool one_family = false;
  uint8_t type_of_service = 0;
  std::optional<uint8_t> ack_timeout;

  // Whether, bound in `family`, it leaves the other IP version alone.
  bool TakesOnly(sa_family_t family) const { return family == AF_INET || one_family; }
};

// An identifier's place in a multicast group. librdmacm attaches the QP itself.
struct Membership {
  uint32_t owner = 0;
  uint32_t events_reported = 0;
};

// The command of rdma_write_cm_event, which is newer than Debian 12's headers.
struct WriteEventCommand {
  static constexpr uint32_t kCode = 24;
  uint32_t id, reserved, event, status;
  uint64_t argument;
};

// Every method needs the process's lock. Those that return int give 0 or an errno.
class Service final : private Inventory::Source {
 public:
  Service(Process& process, const Options& options);

  void Send();  // on every device

  // identifiers.cc. `reader` is the program's descriptor of the channel that loses events.
  int Create(Channel& channel, const rdma_ucm_create_id& command,
             rdma_ucm_create_id_resp& response);
  Identifier* Find(uint32_t handle);
  void Destroy(Identifier& id, int reader);
  void DestroyAll(const Channel& channel);
  void Migrate(Identifier& id, Channel& to, int reader);
  bool TakeEvent(Channel& channel, int reader, rdma_ucm_event_resp& response);
  int SetOption(Identifier& id, const rdma_ucm_set_option& command);
  int WriteEvent(Identifier& id, const WriteEventCommand& command);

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

  // groups.cc
  int Join(Identifier& id, const rdma_ucm_join_ip_mcast& command,
           rdma_ucm_create_id_resp& response);
  int Leave(Channel& channel, uint32_t membership, int reader, rdma_ucm_destroy_id_resp& response);

  // queries.cc
  int QueryRoute(Identifier& id, const rdma_ucm_query& command, rdma_ucm_query_route_resp& route);
  int QueryQpAttributes(Identifier& id, const rdma_ucm_init_qp_attr& command,
                        ib_uverbs_qp_attr& attributes);

  // For the agents.
  Identifier* FindListener(const Agent& agent, uint64_t service_id, rvt::Bytes private_data);
  void OnEvent(Agent& agent, const rvt::cm::Event& event);
  void Relocate(Identifier& id, rvt::cm::Listener& listener);
  void PostToAll(const Agent& agent, EventType type);

 private:
  // identifiers.cc
  Identifier* NewIdentifier();
  void Post(Identifier& id, EventType type, int status = 0, rdma_ucm_event_resp response = {});

  // binding.cc
  Agent* AgentAt(const rvt::IpAddress& address) const;
  Agent* AgentToward(const rvt::IpAddress& destination) const;
  int BindTo(Identifier& id, Address address);
  int ClaimPort(Identifier& id, bool listening);
  int ClaimAnyPort(Identifier& id);
  int HoldPublicPort(Identifier& id);
  void ReleasePublicPort(Identifier& id);

  // locating.cc
  rvt::cm::Listener Locate(Identifier& id);
  std::optional<rvt::cm::Listener> LookUp(const Identifier& id);

  // events.cc
  Identifier* Spawn(Agent& agent, Identifier& listener, const rvt::cm::Event& event,
                    rvt::Bytes private_data);
  void OnRequest(Agent& agent, const rvt::cm::Event& event);
  void OnLookupReply(Identifier& id, const rvt::cm::LookupReply& reply);

  // queries.cc
  ib_uverbs_ah_attr AddressHandleOf(const Identifier& id) const;
  void AddTo(Inventory& inventory) override;

  Process& process_;
  const rvt::Time started_;
  std::vector<Agent*> agents_;
  PortSpace port_space_;
  std::map<uint32_t, Identifier> identifiers_;
  uint32_t next_handle_ = 0;
  std::multimap<uint64_t, Identifier*> bound_;  // by service ID
  std::map<uint32_t, Membership> memberships_;
  uint32_t last_membership_ = 0;
};

}  // namespace softrvt::provider::ucma
