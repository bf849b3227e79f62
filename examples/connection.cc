#include "examples/connection.h"

#include <arpa/inet.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace softrvt::examples {

void Require(bool ok, const char* what) {
  if (ok) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::exit(1);
}

namespace {

rdma_event_channel* CreateChannel() {
  rdma_event_channel* channel = rdma_create_event_channel();
  Require(channel != nullptr, "rdma_create_event_channel; is there an RDMA device?");
  return channel;
}

rdma_cm_id* Expect(rdma_event_channel* channel, rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  Require(rdma_get_cm_event(channel, &event) == 0, "rdma_get_cm_event");
  Require(event->event == type, rdma_event_str(event->event));
  rdma_cm_id* id = event->id;
  rdma_ack_cm_event(event);
  return id;
}

void StartHandshake(int (*call)(rdma_cm_id*, rdma_conn_param*), rdma_cm_id* id) {
  rdma_conn_param parameters{.retry_count = 7, .rnr_retry_count = 7};
  Require(call(id, &parameters) == 0, "connecting");
}

}  // namespace

Listener::Listener(const char* ip) : channel_(CreateChannel()) {
  if (ip == nullptr) ip = std::getenv("RDMA_ADDRESS");
  Require(inet_pton(AF_INET, ip != nullptr ? ip : "127.0.0.1", &address_.sin_addr) == 1,
          "RDMA_ADDRESS must be an IPv4 address");
  Require(rdma_create_id(channel_, &id_, nullptr, RDMA_PS_TCP) == 0 &&
              rdma_bind_addr(id_, reinterpret_cast<sockaddr*>(&address_)) == 0 &&
              rdma_listen(id_, 1) == 0,
          "listening");
  address_.sin_port = rdma_get_src_port(id_);
}

Listener::~Listener() {
  rdma_destroy_id(id_);
  rdma_destroy_event_channel(channel_);
}

Endpoint::Endpoint() : channel_(CreateChannel()) {}

Endpoint::~Endpoint() {
  rdma_destroy_qp(id_);
  for (const Buffer& buffer : buffers_) {
    ibv_dereg_mr(buffer.mr);
    std::free(buffer.data);
  }
  ibv_destroy_cq(cq_);
  ibv_dealloc_pd(pd_);
  rdma_destroy_id(id_);
  rdma_destroy_event_channel(channel_);
}

Buffer Endpoint::Allocate(size_t bytes, int access) {
  void* data = nullptr;
  Require(posix_memalign(&data, kPageBytes, bytes) == 0, "posix_memalign");
  ibv_mr* mr = ibv_reg_mr(pd_, std::memset(data, 0, bytes), bytes, access);
  Require(mr != nullptr, "ibv_reg_mr");
  return buffers_.emplace_back(Buffer{static_cast<uint8_t*>(data), mr});
}

void Endpoint::PostReceive(uint64_t wr_id, ibv_sge sge) {
  ibv_recv_wr wr{.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};
  ibv_recv_wr* bad_wr = nullptr;
  Require(ibv_post_recv(qp(), &wr, &bad_wr) == 0, "ibv_post_recv");
}

void Endpoint::PostSend(uint64_t wr_id, std::span<ibv_sge> sges, unsigned flags) {
  ibv_send_wr wr{.wr_id = wr_id,
                 .sg_list = sges.data(),
                 .num_sge = static_cast<int>(sges.size()),
                 .opcode = IBV_WR_SEND,
                 .send_flags = flags};
  ibv_send_wr* bad_wr = nullptr;
  Require(ibv_post_send(qp(), &wr, &bad_wr) == 0, "ibv_post_send");
}

std::optional<ibv_wc> Endpoint::Poll(Clock::time_point deadline) {
  do {
    ibv_wc wc;
    const int count = ibv_poll_cq(cq_, 1, &wc);
    Require(count >= 0, "ibv_poll_cq");
    if (count == 1) return wc;
  } while (Clock::now() < deadline);
  return std::nullopt;
}

ibv_wc Endpoint::Await() {
  const std::optional<ibv_wc> wc = Poll(Clock::now() + std::chrono::minutes(1));
  Require(wc.has_value(), "no completion came");
  Require(wc->status == IBV_WC_SUCCESS, ibv_wc_status_str(wc->status));
  return *wc;
}

void Endpoint::Disconnect() { Require(rdma_disconnect(id_) == 0, "rdma_disconnect"); }

void Endpoint::CreateQp() {
  uint8_t ack_timeout = 14;  // 67 ms
  rdma_set_option(id_, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &ack_timeout, 1);
  pd_ = ibv_alloc_pd(id_->verbs);
  cq_ = ibv_create_cq(id_->verbs, 2 * kQueueDepth, nullptr, nullptr, 0);
  ibv_qp_init_attr init{.send_cq = cq_,
                        .recv_cq = cq_,
                        .cap = {.max_send_wr = kQueueDepth,
                                .max_recv_wr = kQueueDepth,
                                .max_send_sge = kMaxSge,
                                .max_recv_sge = 1,
                                .max_inline_data = 64},
                        .qp_type = IBV_QPT_RC};
  Require(pd_ != nullptr && cq_ != nullptr && rdma_create_qp(id_, pd_, &init) == 0,
          "creating a QP");
}

void Endpoint::Resolve(sockaddr_in server) {
  constexpr int kResolveMs = 2000;
  Require(
      rdma_create_id(channel_, &id_, nullptr, RDMA_PS_TCP) == 0 &&
          rdma_resolve_addr(id_, nullptr, reinterpret_cast<sockaddr*>(&server), kResolveMs) == 0,
      "rdma_resolve_addr");
  Expect(channel_, RDMA_CM_EVENT_ADDR_RESOLVED);
  Require(rdma_resolve_route(id_, kResolveMs) == 0, "rdma_resolve_route");
  Expect(channel_, RDMA_CM_EVENT_ROUTE_RESOLVED);
  CreateQp();
}

void Endpoint::AwaitRequest(Listener& listener) {
  id_ = Expect(listener.channel_, RDMA_CM_EVENT_CONNECT_REQUEST);
  Require(rdma_migrate_id(id_, channel_) == 0, "rdma_migrate_id");
  CreateQp();
}

void Endpoint::Connect() {
  StartHandshake(rdma_connect, id_);
  Expect(channel_, RDMA_CM_EVENT_ESTABLISHED);
}

void Endpoint::Accept() {
  StartHandshake(rdma_accept, id_);
  Expect(channel_, RDMA_CM_EVENT_ESTABLISHED);
}

Connection::Connection(const char* ip) {
  Listener listener(ip);
  client.Resolve(listener.address());
  StartHandshake(rdma_connect, client.id_);
  server.AwaitRequest(listener);
  StartHandshake(rdma_accept, server.id_);
  Expect(client.channel_, RDMA_CM_EVENT_ESTABLISHED);
  Expect(server.channel_, RDMA_CM_EVENT_ESTABLISHED);
}

}  // namespace softrvt::examples
