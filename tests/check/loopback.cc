#include "tests/check/loopback.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

namespace softrvt::loopback {

void Require(bool ok, std::source_location where) {
  if (ok) return;
  std::fprintf(stderr, "%s:%u: failed (errno: %m)\n", where.file_name(), where.line());
  _exit(1);
}

int RunCase(int argc, char** argv, const Cases& cases) {
  const auto chosen = cases.find(argc > 1 ? argv[1] : "");
  Require(chosen != cases.end());
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  chosen->second(argc > 2 ? argv[2] : "");
  return 0;
}

uint8_t* MapPages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Require(pages != MAP_FAILED);
  return static_cast<uint8_t*>(pages);
}

Device::Device() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  Require(devices != nullptr && devices[0] != nullptr);
  context = ibv_open_device(devices[0]);
  ibv_free_device_list(devices);
  Require(context != nullptr);
  pd = ibv_alloc_pd(context);
  Require(pd != nullptr);
}

Device::~Device() { Require(ibv_dealloc_pd(pd) == 0 && ibv_close_device(context) == 0); }

Memory::Memory(Device& device, size_t size, uint8_t fill, int access)
    : bytes(MapPages(size), size) {
  std::memset(bytes.data(), fill, size);
  mr = ibv_reg_mr(device.pd, bytes.data(), size, access);
  Require(mr != nullptr);
  key = mr->rkey;
}

Memory::~Memory() {
  Deregister();
  munmap(bytes.data(), bytes.size());
}

void Memory::Deregister() {
  Require(mr == nullptr || ibv_dereg_mr(mr) == 0);
  mr = nullptr;
}

void Memory::Unmap() {
  Require(mmap(bytes.data(), bytes.size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
               0) != MAP_FAILED);
}

ibv_sge Memory::Sge(size_t offset, size_t length) const {
  return {reinterpret_cast<uintptr_t>(&bytes[offset]),
          static_cast<uint32_t>(std::min(length, bytes.size() - offset)), key};
}

bool Memory::IsAll(uint8_t value) const {
  return bytes[0] == value && std::memcmp(&bytes[0], &bytes[1], bytes.size() - 1) == 0;
}

Remote At(const Memory& memory, size_t offset) { return {memory.Sge(offset).addr, memory.key}; }

End::End(Device& device, Shape wanted)
    : shape(wanted),
      send_cq(ibv_create_cq(device.context, shape.send_cq_entries, nullptr, shape.channel, 0)),
      receive_cq(
          ibv_create_cq(device.context, shape.receive_cq_entries, nullptr, shape.channel, 0)) {
  Require(send_cq != nullptr && receive_cq != nullptr);
  ibv_qp_init_attr init{.send_cq = send_cq,
                        .recv_cq = receive_cq,
                        .cap = {shape.depth, shape.depth, 1, 1, 64},
                        .qp_type = IBV_QPT_RC};
  qp = ibv_create_qp(device.pd, &init);
  Require(qp != nullptr);
  shape.depth = init.cap.max_send_wr;
}

End::~End() {
  DestroyQp();
  Require(ibv_destroy_cq(send_cq) == 0 && ibv_destroy_cq(receive_cq) == 0);
}

void End::Connect(uint32_t peer_qpn) {
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT,
                   .path_mtu = shape.mtu,
                   .rq_psn = shape.psn,
                   .sq_psn = shape.psn,
                   .dest_qp_num = peer_qpn,
                   .qp_access_flags = kAllAccess,
                   .ah_attr = {.grh = {.hop_limit = 1}, .is_global = shape.has_gid, .port_num = 1},
                   .max_rd_atomic = shape.max_rd_atomic,
                   .max_dest_rd_atomic = shape.max_dest_rd_atomic,
                   .min_rnr_timer = 14,  // 1.28 ms
                   .port_num = 1,
                   .timeout = shape.timeout,
                   .retry_cnt = 7,
                   .rnr_retry = shape.rnr_retry};
  Require(ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid) == 0);
  const auto move_to = [&](ibv_qp_state state, int mask) {
    attr.qp_state = state;
    Require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0);
  };
  move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move_to(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                           IBV_QP_MAX_QP_RD_ATOMIC);
}

void End::MoveTo(ibv_qp_state state) {
  ibv_qp_attr attr{.qp_state = state};
  Require(ibv_modify_qp(qp, &attr, IBV_QP_STATE) == 0);
}

void End::DestroyQp() {
  Require(qp == nullptr || ibv_destroy_qp(qp) == 0);
  qp = nullptr;
}

int End::TryPost(ibv_wr_opcode opcode, uint64_t wr_id, ibv_sge sge, Remote remote, unsigned flags) {
  ibv_send_wr wr{.wr_id = wr_id,
                 .sg_list = &sge,
                 .num_sge = sge.length > 0,
                 .opcode = opcode,
                 .send_flags = flags,
                 .invalidate_rkey = remote.rkey};
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    wr.wr.atomic = {.remote_addr = remote.address, .compare_add = 1, .rkey = remote.rkey};
  } else {
    wr.wr.rdma = {remote.address, remote.rkey};
  }
  ibv_send_wr* bad_wr = nullptr;
  return ibv_post_send(qp, &wr, &bad_wr);
}

void End::Post(ibv_wr_opcode opcode, uint64_t wr_id, ibv_sge sge, Remote remote, unsigned flags) {
  Require(TryPost(opcode, wr_id, sge, remote, flags) == 0);
}

void End::PostReceive(uint64_t wr_id, ibv_sge sge) {
  ibv_recv_wr wr{.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};
  ibv_recv_wr* bad_wr = nullptr;
  Require(ibv_post_recv(qp, &wr, &bad_wr) == 0);
}

namespace {

ibv_wc_status Await(ibv_cq* cq) {
  const std::optional<ibv_wc> wc = Poll(cq);
  Require(wc.has_value());
  return wc->status;
}

}  // namespace

ibv_wc_status End::AwaitSend() { return Await(send_cq); }
ibv_wc_status End::AwaitReceive() { return Await(receive_cq); }

Pair::Pair(Device& device, Shape shape) : a(device, shape), b(device, shape) {
  a.Connect(b.qp->qp_num);
  b.Connect(a.qp->qp_num);
}

std::optional<ibv_wc> Poll(ibv_cq* cq, std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  do {
    ibv_wc wc;
    const int count = ibv_poll_cq(cq, 1, &wc);
    Require(count >= 0);
    if (count == 1) return wc;
  } while (std::chrono::steady_clock::now() < deadline);
  return std::nullopt;
}

}  // namespace softrvt::loopback
