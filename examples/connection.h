// What the examples share: the ends of an RC connection, made with rdma_cm. Most keep both in one
// process, so that a scenario reads from top to bottom. Nothing here knows about softrvt.
#pragma once

#include <rdma/rdma_cma.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace softrvt::examples {

inline constexpr uint32_t kQueueDepth = 16;
inline constexpr uint32_t kMaxSge = 6;
inline constexpr size_t kPageBytes = 4096;

using Clock = std::chrono::steady_clock;

// Ends the program with a message and status 1 unless `ok`.
void Require(bool ok, const char* what);

// Registered memory that starts on a page.
struct Buffer {
  uint8_t* data = nullptr;
  ibv_mr* mr = nullptr;

  ibv_sge Sge(size_t offset, size_t length) const {
    return {reinterpret_cast<uintptr_t>(data + offset), static_cast<uint32_t>(length), mr->lkey};
  }
};

class Listener {
 public:
  // On a free port of `ip`, or else $RDMA_ADDRESS, which an adapter needs, or else 127.0.0.1.
  explicit Listener(const char* ip = nullptr);
  Listener(const Listener&) = delete;
  ~Listener();

  const sockaddr_in& address() const { return address_; }

 private:
  friend class Endpoint;

  rdma_event_channel* channel_;
  rdma_cm_id* id_ = nullptr;
  sockaddr_in address_{.sin_family = AF_INET};
};

// One end: a QP, and one CQ for both of its queues.
class Endpoint {
 public:
  Endpoint();
  Endpoint(const Endpoint&) = delete;
  ~Endpoint();  // the QP goes first, so that no work can refer to the buffers

  // Either of these creates the QP, which can then take receives.
  void Resolve(sockaddr_in server);
  void AwaitRequest(Listener& listener);
  // And the matching one of these connects it.
  void Connect();
  void Accept();

  ibv_qp* qp() const { return id_->qp; }
  ibv_pd* pd() const { return pd_; }

  Buffer Allocate(size_t bytes, int access = IBV_ACCESS_LOCAL_WRITE);
  void PostReceive(uint64_t wr_id, ibv_sge sge);
  void PostSend(uint64_t wr_id, std::span<ibv_sge> sges, unsigned flags);

  std::optional<ibv_wc> Poll(Clock::time_point deadline);  // nothing if the deadline comes first
  ibv_wc Await();                                          // requires success

  void Disconnect();  // moves the QP to ERR, which flushes all of its work

 private:
  friend struct Connection;

  void CreateQp();

  rdma_event_channel* channel_;
  rdma_cm_id* id_ = nullptr;
  ibv_pd* pd_ = nullptr;
  ibv_cq* cq_ = nullptr;
  std::vector<Buffer> buffers_;
};

struct Connection {
  explicit Connection(const char* ip = nullptr);  // as for a Listener

  Endpoint client;
  Endpoint server;
};

}  // namespace softrvt::examples
