#include "tests/programs/byte_check/connection.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace softrvt::byte_check {
namespace {

constexpr int kRemoteAccess =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint8_t kReadsInFlight = 4;

struct Greeting {
  ibv_gid gid;
  ibv_mtu mtu;
  uint32_t psn;
  uint32_t qpns[kQps];
  uint32_t rkey;
  uint64_t address;
};

void Check(bool succeeded, const char* call) {
  Require(succeeded, std::string(call) + ": " + std::strerror(errno));
}

void Modify(ibv_qp* qp, ibv_qp_attr attributes, int mask) {
  errno = ibv_modify_qp(qp, &attributes, mask | IBV_QP_STATE);
  Check(errno == 0, "ibv_modify_qp");
}

}  // namespace

template <typename T>
T Connection::Exchange(const T& ours) {
  T theirs;
  Require(send(socket_, &ours, sizeof ours, MSG_NOSIGNAL) == sizeof ours &&
              recv(socket_, &theirs, sizeof theirs, MSG_WAITALL) == sizeof theirs,
          "the peer has gone");
  return theirs;
}

Connection::Connection(const Options& options, Workload& workload) {
  OpenDevice(options);
  Meet(options);
  const Workload theirs = Exchange(workload);
  if (!options.is_client) workload = theirs;
  local = Register(workload.arena_bytes(), IBV_ACCESS_LOCAL_WRITE);
  target = Register(workload.arena_bytes(), IBV_ACCESS_LOCAL_WRITE | kRemoteAccess);
  cq = ibv_create_cq(context_, 2 * kRoundOperations, nullptr, nullptr, 0);
  Check(cq != nullptr, "ibv_create_cq");
  for (ibv_qp*& qp : qps) {
    ibv_qp_init_attr attributes = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {kRoundOperations, kRoundOperations, kMaxPieces, kMaxPieces, kInlineBytes},
        .qp_type = IBV_QPT_RC};
    qp = ibv_create_qp(pd_, &attributes);
    Check(qp != nullptr, "ibv_create_qp");
  }
  ConnectQps(options, workload.seed);
}

Connection::~Connection() {
  for (ibv_qp* qp : qps) ibv_destroy_qp(qp);
  ibv_destroy_cq(cq);
  for (const Arena& arena : {local, target}) {
    const size_t length = arena.mr->length;
    ibv_dereg_mr(arena.mr);
    munmap(arena.bytes, length);
  }
  ibv_dealloc_pd(pd_);
  ibv_close_device(context_);
  close(socket_);
}

void Connection::Barrier() { Exchange('b'); }

void Connection::Pause() {
  pollfd peer = {.fd = socket_, .events = POLLRDHUP};
  const timespec moment = {.tv_nsec = 100'000};
  Require(ppoll(&peer, 1, &moment, nullptr) <= 0, "the peer has gone");
}

void Connection::Meet(const Options& options) {
  const addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  Require(getaddrinfo(options.address.c_str(), options.port.c_str(), &hints, &found) == 0,
          "bad address or port");
  socket_ = socket(found->ai_family, SOCK_STREAM, 0);
  const int on = 1;
  if (options.is_client) {
    Check(connect(socket_, found->ai_addr, found->ai_addrlen) == 0, "connect");
  } else {
    const int listener = socket_;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    Check(bind(listener, found->ai_addr, found->ai_addrlen) == 0, "bind");
    Check(listen(listener, 1) == 0, "listen");
    socket_ = accept(listener, nullptr, nullptr);
    Check(socket_ >= 0, "accept");
    close(listener);
  }
  freeaddrinfo(found);
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

void Connection::OpenDevice(const Options& options) {
  ibv_device** devices = ibv_get_device_list(nullptr);
  Check(devices != nullptr, "ibv_get_device_list");
  ibv_device** device = devices;
  while (*device && !options.device.empty() && options.device != (*device)->name) ++device;
  Require(*device != nullptr, "no such RDMA device");
  context_ = ibv_open_device(*device);
  Check(context_ != nullptr, "ibv_open_device");
  ibv_free_device_list(devices);
  pd_ = ibv_alloc_pd(context_);
  Check(pd_ != nullptr, "ibv_alloc_pd");
}

Arena Connection::Register(uint64_t bytes, int access) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Check(memory != MAP_FAILED, "mmap");
  ibv_mr* mr = ibv_reg_mr(pd_, memory, bytes, access);
  Check(mr != nullptr, "ibv_reg_mr");
  return {static_cast<uint8_t*>(memory), mr};
}

void Connection::ConnectQps(const Options& options, uint64_t seed) {
  ibv_port_attr port{};
  Check(ibv_query_port(context_, 1, &port) == 0, "ibv_query_port");
  Greeting ours = {.mtu = port.active_mtu,
                   .psn = static_cast<uint32_t>(0xffffff - seed % 1000),  // so that it soon wraps
                   .rkey = target.mr->rkey,
                   .address = reinterpret_cast<uintptr_t>(target.bytes)};
  Check(ibv_query_gid(context_, 1, options.gid_index, &ours.gid) == 0, "ibv_query_gid");
  for (uint32_t i = 0; i < kQps; ++i) ours.qpns[i] = qps[i]->qp_num;
  const Greeting theirs = Exchange(ours);
  peer_address = theirs.address;
  peer_rkey = theirs.rkey;

  const ibv_global_route route = {
      .dgid = theirs.gid, .sgid_index = static_cast<uint8_t>(options.gid_index), .hop_limit = 64};
  for (uint32_t i = 0; i < kQps; ++i) {
    Modify(qps[i], {.qp_state = IBV_QPS_INIT, .qp_access_flags = kRemoteAccess, .port_num = 1},
           IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
    Modify(qps[i],
           {.qp_state = IBV_QPS_RTR,
            .path_mtu = std::min(ours.mtu, theirs.mtu),
            .rq_psn = theirs.psn,
            .dest_qp_num = theirs.qpns[i],
            .ah_attr = {.grh = route, .is_global = 1, .port_num = 1},
            .max_dest_rd_atomic = kReadsInFlight,
            .min_rnr_timer = 12},
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    Modify(qps[i],
           {.qp_state = IBV_QPS_RTS,
            .sq_psn = ours.psn,
            .max_rd_atomic = kReadsInFlight,
            .timeout = options.ack_timeout,
            .retry_cnt = 7,
            .rnr_retry = 7},
           IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
               IBV_QP_RNR_RETRY);
  }
}

}  // namespace softrvt::byte_check
