// As lifetime.cc, for mistakes with objects and events: `objects CASE faulty` makes one, and
// `objects CASE` is the same program without it.
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <string>
#include <thread>
#include <utility>

#include "tests/check/loopback.h"

namespace softrvt::loopback {
namespace {

// `use` returns whether it succeeded, which it must not once the object has gone.
void UseAndDestroy(const std::string& faulty, auto use, auto destroy) {
  if (faulty.empty()) Require(use());
  Require(destroy() == 0);
  if (!faulty.empty()) Require(!use());
}

void DestroyTwice(const std::string& faulty, auto destroy) {
  Require(destroy() == 0);
  if (!faulty.empty()) Require(destroy() != 0);
}

ibv_ah* MakeAh(Device& device) {
  ibv_ah_attr path{.grh = {.hop_limit = 1}, .is_global = 1, .port_num = 1};
  Require(ibv_query_gid(device.context, 1, 0, &path.grh.dgid) == 0);
  return ibv_create_ah(device.pd, &path);
}

// A UD QP in RTS, with both ways of posting and of polling.
struct Datagrams {
  Datagrams() {
    ibv_cq_init_attr_ex cq_init{.cqe = 8, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN};
    cq = ibv_create_cq_ex(device.context, &cq_init);
    ibv_qp_init_attr_ex init{.send_cq = ibv_cq_ex_to_cq(cq),
                             .recv_cq = ibv_cq_ex_to_cq(cq),
                             .cap = {4, 4, 1, 1},
                             .qp_type = IBV_QPT_UD,
                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             .pd = device.pd,
                             .send_ops_flags = IBV_QP_EX_WITH_SEND};
    qp = ibv_create_qp_ex(device.context, &init);
    builder = ibv_qp_to_qp_ex(qp);
    MoveTo(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    MoveTo(IBV_QPS_RTR);
    MoveTo(IBV_QPS_RTS, IBV_QP_SQ_PSN);
  }
  Datagrams(const Datagrams&) = delete;
  ~Datagrams() {
    if (ah != nullptr) ibv_destroy_ah(ah);
    if (qp != nullptr) ibv_destroy_qp(qp);
    if (cq != nullptr) ibv_destroy_cq(ibv_cq_ex_to_cq(cq));
  }

  void MoveTo(ibv_qp_state state, int mask = 0) const {
    ibv_qp_attr attr{.qp_state = state, .port_num = 1};
    Require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0);
  }
  bool Build(ibv_ah* to) const {
    ibv_wr_start(builder);
    ibv_wr_send(builder);
    ibv_wr_set_ud_addr(builder, to, 0x123, 0);
    ibv_wr_set_sge_list(builder, 0, nullptr);
    return ibv_wr_complete(builder) == 0;
  }

  Device device;
  ibv_cq_ex* cq;
  ibv_qp* qp;
  ibv_qp_ex* builder;
  ibv_ah* ah = MakeAh(device);
};

void PostToQp(const std::string& faulty) {
  Device device;
  Pair pair(device);
  ibv_recv_wr wr = {};
  ibv_recv_wr* bad_wr = nullptr;
  UseAndDestroy(
      faulty, [&, qp = pair.a.qp] { return ibv_post_recv(qp, &wr, &bad_wr) == 0; },
      [&] { return ibv_destroy_qp(std::exchange(pair.a.qp, nullptr)); });
  Require((bad_wr == &wr) != faulty.empty());
}

void BuildOnQp(const std::string& faulty) {
  Datagrams t;
  UseAndDestroy(
      faulty, [&] { return t.Build(t.ah); },
      [&] { return ibv_destroy_qp(std::exchange(t.qp, nullptr)); });
}

// The poller is inside the verb nearly all the time.
void PollInAnotherThread(const std::string& faulty) {
  Device device;
  ibv_cq* cq = ibv_create_cq(device.context, 4, nullptr, nullptr, 0);
  std::atomic<bool> stop = false;
  std::thread poller([&] {
    for (ibv_wc wc; !stop && ibv_poll_cq(cq, 1, &wc) == 0;) {
    }
  });
  usleep(5'000);
  stop = faulty.empty();
  if (faulty.empty()) poller.join();
  Require(ibv_destroy_cq(cq) == 0);
  if (!faulty.empty()) poller.join();
}

void StartPolling(const std::string& faulty) {
  Datagrams t;
  Require(ibv_destroy_qp(std::exchange(t.qp, nullptr)) == 0);
  ibv_poll_cq_attr attr = {};
  UseAndDestroy(
      faulty, [&, cq = t.cq] { return ibv_start_poll(cq, &attr) == ENOENT; },
      [&] { return ibv_destroy_cq(ibv_cq_ex_to_cq(std::exchange(t.cq, nullptr))); });
}

void CreateQpOnCq(const std::string& faulty) {
  Device device;
  ibv_cq* cq = ibv_create_cq(device.context, 4, nullptr, nullptr, 0);
  ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC};
  const auto create = [&] {
    ibv_qp* qp = ibv_create_qp(device.pd, &init);
    return qp != nullptr && ibv_destroy_cq(cq) == EBUSY && ibv_destroy_qp(qp) == 0;
  };
  UseAndDestroy(faulty, create, [&] { return ibv_destroy_cq(cq); });
}

void RegisterInPd(const std::string& faulty) {
  Device device;
  ibv_pd* pd = ibv_alloc_pd(device.context);
  const auto use = [&] {
    ibv_mr* mr = ibv_reg_mr(pd, MapPages(kPage), kPage, 0);
    return mr != nullptr && ibv_dereg_mr(mr) == 0;
  };
  UseAndDestroy(faulty, use, [&] { return ibv_dealloc_pd(pd); });
}

void QuerySrq(const std::string& faulty) {
  Device device;
  ibv_srq_init_attr init{.attr = {4, 1}};
  ibv_srq* srq = ibv_create_srq(device.pd, &init);
  UseAndDestroy(
      faulty, [&] { return ibv_query_srq(srq, &init.attr) == 0; },
      [&] { return ibv_destroy_srq(srq); });
}

void SendToAh(const std::string& faulty) {
  Datagrams t;
  ibv_send_wr wr{.opcode = IBV_WR_SEND};
  wr.wr.ud = {t.ah, 0x123};
  ibv_send_wr* bad_wr = nullptr;
  UseAndDestroy(
      faulty, [&] { return ibv_post_send(t.qp, &wr, &bad_wr) == 0; },
      [&] { return ibv_destroy_ah(std::exchange(t.ah, nullptr)); });
}

void BuildToAh(const std::string& faulty) {
  Datagrams t;
  UseAndDestroy(
      faulty, [&, ah = t.ah] { return t.Build(ah); },
      [&] { return ibv_destroy_ah(std::exchange(t.ah, nullptr)); });
}

void DeregisterTwice(const std::string& faulty) {
  Device device;
  ibv_mr* mr = ibv_reg_mr(device.pd, MapPages(kPage), kPage, 0);
  DestroyTwice(faulty, [&] { return ibv_dereg_mr(mr); });
}

void DeallocateWindowTwice(const std::string& faulty) {
  Device device;
  ibv_mw* window = ibv_alloc_mw(device.pd, IBV_MW_TYPE_1);
  DestroyTwice(faulty, [&] { return ibv_dealloc_mw(window); });
}

void ReadKey(const std::string& faulty, bool remote) {
  Device device;
  const Memory memory(device);
  ibv_mr* mr = ibv_reg_mr(device.pd, memory.bytes.data(), kPage, kAllAccess);
  Pair pair(device);
  const auto write = [&] {
    ibv_sge sge = memory.Sge(0, 8);
    Remote target = At(memory, 8);
    (remote ? target.rkey : sge.lkey) = remote ? mr->rkey : mr->lkey;
    pair.a.Post(IBV_WR_RDMA_WRITE, 0xbad, sge, target);
    return pair.a.AwaitSend() == IBV_WC_SUCCESS;
  };
  UseAndDestroy(faulty, write, [&] { return ibv_dereg_mr(mr); });
}

void GetCqEvent(const std::string& faulty) {
  Device device;
  ibv_comp_channel* channel = ibv_create_comp_channel(device.context);
  fcntl(channel->fd, F_SETFL, O_NONBLOCK);
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  UseAndDestroy(
      faulty, [&] { return ibv_get_cq_event(channel, &cq, &context) != 0 && errno == EAGAIN; },
      [&] { return ibv_destroy_comp_channel(channel); });
}

void CreateCqOnChannel(const std::string& faulty) {
  Device device;
  ibv_comp_channel* channel = ibv_create_comp_channel(device.context);
  const auto create = [&] {
    ibv_cq* cq = ibv_create_cq(device.context, 4, nullptr, channel, 0);
    return cq != nullptr && ibv_destroy_cq(cq) == 0;
  };
  UseAndDestroy(faulty, create, [&] { return ibv_destroy_comp_channel(channel); });
}

void DestroyCmChannelTwice(const std::string& faulty) {
  rdma_event_channel* channel = rdma_create_event_channel();
  rdma_destroy_event_channel(channel);
  if (!faulty.empty()) rdma_destroy_event_channel(channel);
}

int Resolve(rdma_cm_id* id) {
  sockaddr_in loopback{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  return rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&loopback), 1000);
}

rdma_cm_id* MakeId(rdma_event_channel* channel) {
  rdma_cm_id* id = nullptr;
  Require(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP) == 0);
  return id;
}

// With no channel given, librdmacm makes one and destroys it with the identifier.
void ResolveWithId(const std::string& faulty) {
  rdma_cm_id* id = MakeId(nullptr);
  UseAndDestroy(faulty, [&] { return Resolve(id) == 0; }, [&] { return rdma_destroy_id(id); });
}

void DestroyIdTwice(const std::string& faulty) {
  rdma_cm_id* id = MakeId(rdma_create_event_channel());
  DestroyTwice(faulty, [&] { return rdma_destroy_id(id); });
}

// The checker forgets its oldest objects, of every sort, and goes on finding mistakes.
void DeregisterTwiceAfterMany(const std::string& faulty) {
  const Device device;
  for (int i = 0; i < 2000; ++i) {
    Require(ibv_dealloc_pd(ibv_alloc_pd(device.context)) == 0 &&
            ibv_destroy_comp_channel(ibv_create_comp_channel(device.context)) == 0 &&
            rdma_destroy_id(MakeId(nullptr)) == 0);
  }
  DeregisterTwice(faulty);
}

// The twin acknowledges late, from another thread, which goes on using the object until then.
void DestroyUnacknowledged(const std::string& faulty, auto acknowledge, auto destroy) {
  std::thread reader([&] {
    usleep(50'000);
    if (faulty.empty()) acknowledge();
  });
  std::puts("destroying");
  Require(destroy() == 0);
  reader.join();
}

void KeepCqEvent(const std::string& faulty) {
  Device device;
  ibv_comp_channel* channel = ibv_create_comp_channel(device.context);
  ibv_cq* cq = ibv_create_cq(device.context, 4, nullptr, channel, 0);
  ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .cap = {1, 1}, .qp_type = IBV_QPT_RC};
  ibv_qp* qp = ibv_create_qp(device.pd, &init);
  ibv_qp_attr ready{.qp_state = IBV_QPS_INIT, .port_num = 1};
  Require(ibv_modify_qp(qp, &ready,
                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
  ibv_qp_attr failed{.qp_state = IBV_QPS_ERR};
  ibv_recv_wr wr = {};
  ibv_recv_wr* bad_wr = nullptr;
  void* context = nullptr;
  Require(ibv_req_notify_cq(cq, 0) == 0 && ibv_modify_qp(qp, &failed, IBV_QP_STATE) == 0 &&
          ibv_post_recv(qp, &wr, &bad_wr) == 0 && ibv_get_cq_event(channel, &cq, &context) == 0 &&
          ibv_destroy_qp(qp) == 0);
  const auto acknowledge = [&] {
    ibv_wc wc;
    Require(ibv_req_notify_cq(cq, 0) == 0 && ibv_poll_cq(cq, 1, &wc) >= 0);
    ibv_ack_cq_events(cq, 1);
  };
  DestroyUnacknowledged(faulty, acknowledge, [&] { return ibv_destroy_cq(cq); });
}

void KeepAsyncEvent(const std::string& faulty) {
  Device device;
  Pair pair(device);
  ibv_qp_attr attr{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
  ibv_async_event event;
  Require(ibv_modify_qp(pair.a.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY) == 0 &&
          ibv_get_async_event(device.context, &event) == 0);
  const auto acknowledge = [&] {
    ibv_qp_init_attr init;
    Require(ibv_query_qp(event.element.qp, &attr, IBV_QP_STATE, &init) == 0);
    ibv_ack_async_event(&event);
  };
  DestroyUnacknowledged(faulty, acknowledge,
                        [&] { return ibv_destroy_qp(std::exchange(pair.a.qp, nullptr)); });
}

void KeepCmEvent(const std::string& faulty) {
  rdma_cm_id* id = MakeId(rdma_create_event_channel());
  rdma_cm_event* event = nullptr;
  Require(Resolve(id) == 0 && rdma_get_cm_event(id->channel, &event) == 0);
  DestroyUnacknowledged(
      faulty, [&] { rdma_ack_cm_event(event); }, [&] { return rdma_destroy_id(id); });
}

// Each message is sent well after the receiver has begun to arm, so only a forced race is lost.
void SleepAfterArming(const std::string& faulty, bool in_poll) {
  constexpr int kMessages = 3;
  Device device;
  Pair pair(device, {.channel = ibv_create_comp_channel(device.context)});
  ibv_cq* cq = pair.b.receive_cq;
  for (int i = 0; i < kMessages; ++i) {
    pair.b.PostReceive(1, {});
    Require(!Poll(cq, 0ms));
    std::thread sender([&] {
      usleep(10'000);
      pair.a.Post(IBV_WR_SEND, 1, {}, {}, IBV_SEND_SIGNALED | IBV_SEND_INLINE);
      pair.a.AwaitSend();
    });
    do {
      Require(ibv_req_notify_cq(cq, 0) == 0);
      if (faulty.empty() && Poll(cq, 0ms)) break;
      pollfd channel = {cq->channel->fd, POLLIN};
      while (in_poll && poll(&channel, 1, 20) == 0) {
      }
      void* context = nullptr;
      Require(ibv_get_cq_event(cq->channel, &cq, &context) == 0);
      ibv_ack_cq_events(cq, 1);
    } while (!Poll(cq, 0ms));
    sender.join();
  }
}

// These arm a CQ that holds a completion, and are right not to poll at once.
void ArmAndDoOtherThings(const std::string&) {
  Device device;
  Pair pair(device, {.channel = ibv_create_comp_channel(device.context)});
  ibv_cq* cq = pair.b.receive_cq;
  const auto send = [&] {
    pair.b.PostReceive(1, {});
    pair.a.Post(IBV_WR_SEND, 1, {}, {}, IBV_SEND_SIGNALED | IBV_SEND_INLINE);
    pair.a.AwaitSend();
  };
  Require(!Poll(cq, 0ms));
  send();
  Require(ibv_req_notify_cq(cq, 0) == 0);
  send();  // it is this one that the program sleeps for
  void* context = nullptr;
  Require(ibv_get_cq_event(cq->channel, &cq, &context) == 0);
  ibv_ack_cq_events(cq, 1);

  Require(ibv_req_notify_cq(cq, 0) == 0);
  sleep(3);
  Require(Poll(cq, 0ms) && Poll(cq, 0ms));
}

void ConnectWithoutGid(const std::string& faulty) {
  Device device;
  const Pair pair(device, {.has_gid = faulty.empty()});
}

// Needs a port whose active_mtu is below 4096.
void ExceedActiveMtu(const std::string& faulty) {
  Device device;
  ibv_port_attr port;
  Require(ibv_query_port(device.context, 1, &port) == 0 && port.active_mtu < IBV_MTU_4096);
  const Pair pair(device, {.mtu = faulty.empty() ? port.active_mtu : IBV_MTU_4096});
}

void CloseWithObjects(const std::string& faulty) {
  const Device device;
  for (int i = 0; i < 3; ++i) {
    ibv_cq* cq = ibv_create_cq(device.context, 4, nullptr, nullptr, 0);
    if (faulty.empty()) ibv_destroy_cq(cq);
  }
}

// Each call after the close must fail.
void GoOnAfterClosing(const std::string&) {
  Datagrams& t = *new Datagrams;
  ibv_cq* cq = ibv_cq_ex_to_cq(t.cq);
  Require(ibv_close_device(t.device.context) == 0);
  ibv_wc wc = {};
  ibv_port_attr port = {};
  Require(ibv_poll_cq(cq, 1, &wc) < 0);
  Require(!t.Build(t.ah));
  Require(ibv_destroy_qp(t.qp) != 0);
  Require(ibv_dealloc_pd(t.device.pd) != 0);
  Require(ibv_query_port(t.device.context, 1, &port) != 0);
  Require(ibv_alloc_pd(t.device.context) == nullptr);
  ibv_close_device(t.device.context);
}

// Prints the flushed completions of a receive and a send, polled in both ways.
void PrintFailures(const std::string&) {
  Datagrams t;
  t.MoveTo(IBV_QPS_ERR);
  ibv_recv_wr receive{.wr_id = 7};
  ibv_recv_wr* bad_wr = nullptr;
  Require(ibv_post_recv(t.qp, &receive, &bad_wr) == 0);
  const ibv_wc wc = Poll(ibv_cq_ex_to_cq(t.cq)).value_or(ibv_wc{});
  Require(wc.wr_id == 7 && wc.status == IBV_WC_WR_FLUSH_ERR && wc.qp_num == t.qp->qp_num);
  std::printf("receive: %d %#x\n", (wc.opcode & IBV_WC_RECV) != 0, wc.byte_len);

  ibv_poll_cq_attr attr = {};
  Require(t.Build(t.ah) && t.Build(t.ah) && ibv_start_poll(t.cq, &attr) == 0);
  do {
    Require(t.cq->status == IBV_WC_WR_FLUSH_ERR);
    std::printf("send: %d %#x\n", (ibv_wc_read_opcode(t.cq) & IBV_WC_RECV) != 0,
                ibv_wc_read_byte_len(t.cq));
  } while (ibv_next_poll(t.cq) == 0);
  ibv_end_poll(t.cq);
}

const Cases kCases = {
    {"post-to-qp", PostToQp},
    {"build-on-qp", BuildOnQp},
    {"poll-in-another-thread", PollInAnotherThread},
    {"start-polling", StartPolling},
    {"create-qp-on-cq", CreateQpOnCq},
    {"register-in-pd", RegisterInPd},
    {"query-srq", QuerySrq},
    {"send-to-ah", SendToAh},
    {"build-to-ah", BuildToAh},
    {"deregister-twice", DeregisterTwice},
    {"deallocate-window-twice", DeallocateWindowTwice},
    {"read-lkey", [](const std::string& faulty) { ReadKey(faulty, false); }},
    {"read-rkey", [](const std::string& faulty) { ReadKey(faulty, true); }},
    {"get-cq-event", GetCqEvent},
    {"create-cq-on-channel", CreateCqOnChannel},
    {"destroy-cm-channel-twice", DestroyCmChannelTwice},
    {"resolve-with-id", ResolveWithId},
    {"destroy-id-twice", DestroyIdTwice},
    {"deregister-twice-after-many", DeregisterTwiceAfterMany},
    {"keep-cq-event", KeepCqEvent},
    {"keep-async-event", KeepAsyncEvent},
    {"keep-cm-event", KeepCmEvent},
    {"sleep-in-read", [](const std::string& faulty) { SleepAfterArming(faulty, false); }},
    {"sleep-in-poll", [](const std::string& faulty) { SleepAfterArming(faulty, true); }},
    {"connect-without-gid", ConnectWithoutGid},
    {"exceed-active-mtu", ExceedActiveMtu},
    {"close-with-objects", CloseWithObjects},
    // These have no twin.
    {"arm-and-do-other-things", ArmAndDoOtherThings},
    {"go-on-after-closing", GoOnAfterClosing},
    {"print-failures", PrintFailures},
};

}  // namespace
}  // namespace softrvt::loopback

int main(int argc, char** argv) {
  return softrvt::loopback::RunCase(argc, argv, softrvt::loopback::kCases);
}
