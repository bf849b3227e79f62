// Connected RC QPs, their memory, and a TCP connection to the same peer.
#pragma once

#include <stdexcept>
#include <string>

#include "tests/programs/byte_check/plan.h"

namespace softrvt::byte_check {

inline void Require(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error(what);
}

struct Options {
  std::string device;  // the first, if empty
  std::string address = "127.0.0.1";
  std::string port = "18600";
  bool is_client = false;
  int gid_index = 0;
  uint8_t ack_timeout = 14;
  bool fences = true;
};

struct Arena {
  uint8_t* bytes = nullptr;
  ibv_mr* mr = nullptr;
};

class Connection {
 public:
  // The server takes its workload from the client.
  Connection(const Options& options, Workload& workload);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // Sleeps, with no verbs call, until the peer has called it too.
  void Barrier();
  // Sleeps for a moment. Throws if the peer has gone.
  void Pause();

  Arena local;   // the buffers of our own requests
  Arena target;  // what the peer's requests reach
  ibv_cq* cq = nullptr;
  ibv_qp* qps[kQps] = {};
  uint64_t peer_address = 0;
  uint32_t peer_rkey = 0;

 private:
  void Meet(const Options& options);
  void OpenDevice(const Options& options);
  Arena Register(uint64_t bytes, int access);
  void ConnectQps(const Options& options, uint64_t seed);
  template <typename T>
  T Exchange(const T& ours);

  int socket_ = -1;
  ibv_context* context_ = nullptr;
  ibv_pd* pd_ = nullptr;
};

}  // namespace softrvt::byte_check
