// Plain verbs for the test programs: RC QPs that are connected within one process.
#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <source_location>
#include <span>
#include <string>

namespace softrvt::loopback {

using namespace std::chrono_literals;

inline constexpr size_t kPage = 4096;
inline constexpr int kAllAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                  IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

// Ends the process with the line and status 1 unless `ok`.
void Require(bool ok, std::source_location where = std::source_location::current());

// Runs the case that argv[1] names. argv[2], or "", is its argument.
using Cases = std::map<std::string, void (*)(const std::string& argument)>;
int RunCase(int argc, char** argv, const Cases& cases);

uint8_t* MapPages(size_t bytes);

struct Device {
  Device();
  Device(const Device&) = delete;
  ~Device();

  ibv_context* context;
  ibv_pd* pd;
};

// Pages of its own, registered with every right.
struct Memory {
  explicit Memory(Device& device, size_t bytes = kPage, uint8_t fill = 0, int access = kAllAccess);
  Memory(const Memory&) = delete;
  ~Memory();

  void Deregister();
  void Unmap();  // leaves the addresses reserved, so that nothing else is mapped there
  ibv_sge Sge(size_t offset = 0, size_t length = SIZE_MAX) const;
  bool IsAll(uint8_t value) const;

  std::span<uint8_t> bytes;
  ibv_mr* mr;
  uint32_t key;  // outlasts the registration
};

struct Shape {
  uint32_t depth = 8;
  int send_cq_entries = 64;
  int receive_cq_entries = 64;
  uint8_t timeout = 12;  // 17 ms
  uint8_t rnr_retry = 7;
  uint8_t max_rd_atomic = 4;
  uint8_t max_dest_rd_atomic = 4;
  bool has_gid = true;
  ibv_mtu mtu = IBV_MTU_4096;
  uint32_t psn = 0;
  ibv_comp_channel* channel = nullptr;
};

struct Remote {
  uint64_t address = 0;
  uint32_t rkey = 0;
};
Remote At(const Memory& memory, size_t offset = 0);

struct End {
  explicit End(Device& device, Shape shape = {});
  End(const End&) = delete;
  ~End();

  void Connect(uint32_t peer_qpn);
  void MoveTo(ibv_qp_state state);
  void DestroyQp();

  // Returns ibv_post_send's result.
  int TryPost(ibv_wr_opcode opcode, uint64_t wr_id, ibv_sge sge, Remote remote = {},
              unsigned flags = IBV_SEND_SIGNALED);
  void Post(ibv_wr_opcode opcode, uint64_t wr_id, ibv_sge sge, Remote remote = {},
            unsigned flags = IBV_SEND_SIGNALED);
  void PostReceive(uint64_t wr_id, ibv_sge sge);

  // These wait for a completion, and return its status.
  ibv_wc_status AwaitSend();
  ibv_wc_status AwaitReceive();

  Shape shape;
  ibv_cq* send_cq;
  ibv_cq* receive_cq;
  ibv_qp* qp;
};

struct Pair {
  explicit Pair(Device& device, Shape shape = {});

  End a;
  End b;
};

std::optional<ibv_wc> Poll(ibv_cq* cq, std::chrono::milliseconds patience = 60s);

}  // namespace softrvt::loopback
