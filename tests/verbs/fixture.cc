#include "tests/verbs/fixture.h"

#include <poll.h>

#include <chrono>
#include <cstring>
#include <thread>

namespace softrvt::verbs_test {
namespace {

using Clock = std::chrono::steady_clock;
Clock::time_point EndOfPatience() { return Clock::now() + std::chrono::milliseconds(kPatienceMs); }

bool IsReliable(ibv_qp_type type) { return type != IBV_QPT_UC && type != IBV_QPT_UD; }

}  // namespace

bool IsReadable(int fd, int wait_ms) {
  pollfd input = {fd, POLLIN};
  return poll(&input, 1, wait_ms) == 1;
}

bool Eventually(const std::function<bool()>& done) {
  for (const auto end = EndOfPatience(); Clock::now() < end;) {
    if (done()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

void Verbs::SetUp() {
  int count = 0;
  ibv_device** devices = ibv_get_device_list(&count);
  ASSERT_GT(count, device_index) << "run this under `softrvt run`";
  context = ibv_open_device(devices[device_index]);
  ibv_free_device_list(devices);
  ASSERT_NE(context, nullptr);
  ASSERT_EQ(ibv_query_device(context, &device), 0);
  pd = ibv_alloc_pd(context);
  buffer.resize(2 * kHalf);
  for (size_t i = 0; i < kHalf; ++i) source()[i] = 1 + i % 251;
  mr = ibv_reg_mr(pd, buffer.data(), buffer.size(), kAllAccess);
  ASSERT_NE(mr, nullptr);
}

void Verbs::TearDown() {
  if (context) ibv_close_device(context);
}

ibv_sge Verbs::Piece(const void* start, uint32_t length) const {
  return {reinterpret_cast<uintptr_t>(start), length, mr->lkey};
}

bool Verbs::Arrived(size_t length, size_t target_offset) {
  const uint8_t* start = target() + target_offset;
  return std::memcmp(source(), start, length) == 0 && (length == kHalf || start[length] == 0);
}

ibv_cq* Verbs::NewCq(int entries, ibv_comp_channel* channel) {
  return ibv_create_cq(context, entries, this, channel, 0);
}

ibv_qp_init_attr Verbs::QpInit(ibv_qp_type type) {
  return {.send_cq = NewCq(), .recv_cq = NewCq(), .cap = {64, 64, 4, 4, 96}, .qp_type = type};
}

ibv_qp* Verbs::NewQp(ibv_qp_init_attr init) { return ibv_create_qp(pd, &init); }

ibv_ah_attr Verbs::PathHere() {
  ibv_ah_attr path = {.is_global = 1, .port_num = 1};
  EXPECT_EQ(ibv_query_gid(context, 1, 0, &path.grh.dgid), 0);
  return path;
}

void Verbs::MoveToInit(ibv_qp* qp) {
  ibv_qp_attr init = {
      .qp_state = IBV_QPS_INIT, .qkey = kQkey, .qp_access_flags = kAllAccess, .port_num = 1};
  const int rights = qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  ASSERT_EQ(ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | rights), 0);
}

ibv_qp_attr Verbs::PathAttributes(uint32_t peer_qpn) {
  ibv_port_attr port = {};
  EXPECT_EQ(ibv_query_port(context, 1, &port), 0);
  return {.qp_state = IBV_QPS_RTR,
          .path_mtu = port.active_mtu,
          .rq_psn = 0xfffffe,
          .sq_psn = 0xfffffe,
          .dest_qp_num = peer_qpn,
          .ah_attr = PathHere(),
          .max_rd_atomic = static_cast<uint8_t>(device.max_qp_init_rd_atom),
          .max_dest_rd_atomic = static_cast<uint8_t>(device.max_qp_rd_atom),
          .min_rnr_timer = 12,
          .timeout = 15,
          .retry_cnt = 7,
          .rnr_retry = 7};
}

int Verbs::RtrMask(ibv_qp_type type) {
  const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  const int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  return IBV_QP_STATE | (type != IBV_QPT_UD ? path : 0) | (IsReliable(type) ? responder : 0);
}

void Verbs::Connect(ibv_qp* qp, uint32_t peer_qpn) {
  MoveToInit(qp);
  ibv_qp_attr attributes = PathAttributes(peer_qpn);
  ASSERT_EQ(ibv_modify_qp(qp, &attributes, RtrMask(qp->qp_type)), 0);
  attributes.qp_state = IBV_QPS_RTS;
  const int retries =
      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  ASSERT_EQ(ibv_modify_qp(qp, &attributes,
                          IBV_QP_STATE | IBV_QP_SQ_PSN | (IsReliable(qp->qp_type) ? retries : 0)),
            0);
}

void Verbs::ConnectPair(ibv_qp_type type) {
  if (!a) a = NewQp(QpInit(type));
  if (!b) b = NewQp(QpInit(type));
  ASSERT_TRUE(a && b) << strerror(errno);
  Connect(a, b->qp_num);
  Connect(b, a->qp_num);
}

int Verbs::MoveTo(ibv_qp* qp, ibv_qp_state state) {
  ibv_qp_attr attributes = {.qp_state = state};
  return ibv_modify_qp(qp, &attributes, IBV_QP_STATE);
}

ibv_qp_attr Verbs::Query(ibv_qp* qp) {
  ibv_qp_attr attributes = {};
  ibv_qp_init_attr init = {};
  EXPECT_EQ(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &init), 0);
  return attributes;
}

ibv_send_wr Verbs::Request(ibv_wr_opcode opcode, uint32_t length) {
  const bool atomic = opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  const bool inward = atomic || opcode == IBV_WR_RDMA_READ;
  sge = Piece(inward ? target() : source(), length);
  ibv_send_wr wr = {
      .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
  const auto remote = reinterpret_cast<uintptr_t>(inward ? source() : target());
  if (atomic) {
    wr.wr.atomic = {.remote_addr = remote, .rkey = mr->rkey};
  } else {
    wr.wr.rdma = {remote, mr->rkey};
  }
  return wr;
}

int Verbs::Post(ibv_qp* qp, ibv_send_wr wr) {
  ibv_send_wr* bad = nullptr;
  const int error = ibv_post_send(qp, &wr, &bad);
  EXPECT_EQ(bad != nullptr, error != 0);
  return error;
}

int Verbs::PostReceive(ibv_qp* qp, uint32_t length, uint64_t wr_id) {
  ibv_sge piece = Piece(target(), length);
  ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &piece, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  return qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad);
}

ibv_wc Verbs::Await(ibv_cq* cq) {
  ibv_wc wc = {.status = IBV_WC_GENERAL_ERR};
  int count = 0;
  for (const auto end = EndOfPatience(); count == 0 && Clock::now() < end;)
    count = ibv_poll_cq(cq, 1, &wc);
  EXPECT_EQ(count, 1);
  return wc;
}

ibv_wc_status Verbs::Execute(ibv_qp* qp, const ibv_send_wr& wr) {
  const int error = Post(qp, wr);
  EXPECT_EQ(error, 0);
  return error ? IBV_WC_GENERAL_ERR : Await(qp->send_cq).status;
}

ibv_async_event Verbs::AwaitAsyncEvent() {
  ibv_async_event event = {.event_type = IBV_EVENT_DEVICE_FATAL};
  if (IsReadable(context->async_fd, kPatienceMs) && ibv_get_async_event(context, &event) == 0) {
    ibv_ack_async_event(&event);
  }
  return event;
}

}  // namespace softrvt::verbs_test
