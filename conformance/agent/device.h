// The calls of target/message.h, on a real device, through public verbs alone.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "conformance/peer/icrc.h"
#include "conformance/target/memory.h"

namespace softrvt::conformance {

template <typename T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

struct Port {
  // Opens the device that has this RoCEv2 GID. Throws TargetError.
  static Port Find(const Gid& gid);

  Owned<ibv_context> context;
  uint8_t number = 0;
  uint8_t gid_index = 0;
};

// All that one case creates on the port.
class DeviceVerbs {
 public:
  DeviceVerbs(const Port& port, const Gid& peer);

  Message Serve(const Message& call);

 private:
  struct Queues {
    Owned<ibv_cq> send_cq;
    Owned<ibv_cq> receive_cq;
    Owned<ibv_qp> qp;
    ibv_qp_state state = IBV_QPS_RESET;  // as last requested
  };

  struct XrcSrq {
    Owned<ibv_cq> cq;
    Owned<ibv_srq> srq;
  };

  ibv_xrcd* Domain(bool other);  // opened on first use; null on failure
  Message CreateXrcSrq(const Message& call);
  Message ServeXrcSrq(const Message& call);
  Message Register(const Message& call);
  Message Deregister(const Message& call);
  Message Create(const Message& call);
  Message ServeQp(Queues& queues, const Message& call);
  int Modify(Queues& queues, const Message& call);
  int Post(ibv_qp* qp, const Message& call);
  Message TakeEvent();
  uint64_t TakeNotifications();

  const Port& port_;
  Gid peer_;
  // Each is destroyed before those above it.
  Memory memory_;
  Owned<ibv_pd> pd_;
  Owned<ibv_pd> other_pd_;
  Owned<ibv_comp_channel> channel_;
  std::map<uint64_t, Owned<ibv_mr>> regions_;  // by lkey
  Owned<ibv_srq> srq_{nullptr, ibv_destroy_srq};
  Owned<ibv_xrcd> domains_[2] = {{nullptr, ibv_close_xrcd}, {nullptr, ibv_close_xrcd}};
  std::map<uint64_t, XrcSrq> xrc_srqs_;
  std::map<uint64_t, Queues> qps_;
  std::map<uint64_t, Owned<ibv_mw>> windows_;  // by the index in their keys
};

}  // namespace softrvt::conformance
