// The operations of one round. Both processes derive them from the seed, so neither has to tell the
// other what to expect.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <vector>

namespace softrvt::byte_check {

inline constexpr uint32_t kQps = 2;
inline constexpr uint32_t kRoundOperations = 16;
inline constexpr uint32_t kMaxPieces = 4;
inline constexpr uint32_t kInlineBytes = 64;
inline constexpr uint64_t kPageBytes = 4096;

struct Range {
  uint64_t offset = 0;
  uint64_t length = 0;
};

// Where a message lies in an arena. The rest of its slot must never change.
struct Buffer {
  Range slot;
  std::vector<Range> pieces;
};

struct Operation {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  uint32_t qp = 0;
  unsigned flags = 0;  // ibv_send_flags
  uint32_t length = 0;
  uint64_t content = 0;  // seeds the message; its low half is the immediate or the atomic operand
  Buffer local;          // in the requester's arena
  Buffer remote;         // in the target's; an atomic has its QP's counter instead
  bool reads_back = false;  // a READ of what the operation before it writes

  bool is_atomic() const {
    return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
  }
  bool is_read() const { return opcode == IBV_WR_RDMA_READ; }
  bool is_send() const { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }
  bool has_immediate() const {
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  }
  bool needs_receive() const { return is_send() || has_immediate(); }
  bool carries_data_out() const { return !is_atomic() && !is_read(); }
  uint32_t operand() const { return static_cast<uint32_t>(content); }
};

struct Workload {
  uint64_t seed = 1;
  uint64_t rounds = 20;
  uint64_t max_bytes = 64 << 20;
  uint64_t one_sided = 0;  // if not 0, the server makes no verbs call once it is connected

  // The first page of an arena holds the counters.
  uint64_t arena_bytes() const { return 2 * max_bytes + (8 * kRoundOperations + 1) * kPageBytes; }
};

std::vector<Operation> PlanRound(const Workload& workload, uint64_t round, bool of_client);

// What the slot of `buffer` holds without the message, and with it.
void PaintEmpty(const Buffer& buffer, std::span<uint8_t> slot);
void PaintMessage(const Operation& operation, const Buffer& buffer, std::span<uint8_t> slot);

}  // namespace softrvt::byte_check
