#include "tests/programs/byte_check/plan.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "net/fault/random.h"

namespace softrvt::byte_check {
namespace {

using net::Random;

constexpr ibv_wr_opcode kLargest[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND};

uint64_t RoundUpToPage(uint64_t bytes) { return (bytes + kPageBytes - 1) & ~(kPageBytes - 1); }

ibv_wr_opcode PickOpcode(Random& random, const Workload& workload) {
  if (workload.one_sided || random.Chance(0.5)) {
    return random.Pick({IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_RDMA_READ,
                        IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP});
  }
  return random.Pick(
      {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_WRITE});
}

// `aligned` asks for whole pages, and enough of them for TID RDMA.
uint64_t PickLength(Random& random, uint64_t max_bytes, bool aligned) {
  if (aligned) return std::min(max_bytes, random.Between(64, 512) * kPageBytes);
  if (random.Chance(0.1)) return 0;
  const uint64_t usual_max = random.Chance(0.02) ? max_bytes : max_bytes / 64;
  const uint64_t scale = uint64_t{1} << random.Between(0, std::bit_width(usual_max));
  return std::min(max_bytes,
                  random.Chance(0.3) ? scale + random.Below(3) - 1 : random.Below(scale));
}

// Cuts `length` into `count` pieces with gaps between them, and leaves a page on either side.
Buffer Place(Random& random, uint64_t start, uint64_t length, uint64_t count, bool aligned) {
  Buffer buffer = {.slot = {start, RoundUpToPage(length) + 3 * kPageBytes}};
  uint64_t offset = start + kPageBytes + (aligned ? 0 : random.Below(kPageBytes / 2));
  for (; length > 0; --count) {
    const uint64_t piece = count == 1 ? length : random.Between(1, length);
    buffer.pieces.push_back({offset, piece});
    offset += piece + random.Below(256);
    length -= piece;
  }
  return buffer;
}

Operation Invent(Random& random, const Workload& workload, uint64_t start,
                 const ibv_wr_opcode* largest) {
  Operation operation;
  operation.opcode = largest ? *largest : PickOpcode(random, workload);
  operation.qp = random.Below(kQps);
  operation.content = random.Next();
  const bool aligned = largest || operation.is_atomic() || random.Chance(0.25);
  const uint64_t length = operation.is_atomic() ? sizeof(uint64_t)
                          : largest             ? workload.max_bytes
                                                : PickLength(random, workload.max_bytes, aligned);
  operation.length = length;
  const bool whole = operation.is_atomic() || random.Chance(0.5);
  operation.local =
      Place(random, start, length, whole ? 1 : random.Between(2, kMaxPieces), aligned);
  operation.remote = Place(random, start, length,
                           operation.is_send() ? random.Between(1, kMaxPieces) : 1, aligned);
  if (random.Chance(0.7)) operation.flags |= IBV_SEND_SIGNALED;
  if (random.Chance(0.1)) operation.flags |= IBV_SEND_FENCE;
  if (operation.carries_data_out() && length <= kInlineBytes && random.Chance(0.5)) {
    operation.flags |= IBV_SEND_INLINE;
  }
  return operation;
}

Operation ReadBack(Random& random, Operation write, uint64_t start) {
  write.opcode = IBV_WR_RDMA_READ;
  write.flags = IBV_SEND_SIGNALED;
  write.local = Place(random, start, write.length, 1, /*aligned=*/true);
  write.reads_back = true;
  return write;
}

}  // namespace

std::vector<Operation> PlanRound(const Workload& workload, uint64_t round, bool of_client) {
  if (workload.one_sided && !of_client) return {};
  Random random = Random::From({workload.seed, round, of_client});
  // Rounds 1 to 3 open with a message of the largest size, of each kind in turn.
  const uint64_t kinds = workload.one_sided ? 2 : 3;
  const ibv_wr_opcode* largest = of_client && round - 1 < kinds ? &kLargest[round - 1] : nullptr;

  std::vector<Operation> plan;
  uint64_t start = kPageBytes;
  while (plan.size() < kRoundOperations) {
    const bool read_back = !plan.empty() && plan.back().opcode == IBV_WR_RDMA_WRITE &&
                           plan.back().length < workload.max_bytes && random.Chance(0.3);
    Operation next = read_back ? ReadBack(random, plan.back(), start)
                               : Invent(random, workload, start, plan.empty() ? largest : nullptr);
    start += next.local.slot.length;
    if (start > workload.arena_bytes()) break;
    plan.push_back(std::move(next));
  }
  for (uint32_t qp = 0; qp < kQps; ++qp) {
    const auto last = std::ranges::find(plan.rbegin(), plan.rend(), qp, &Operation::qp);
    if (last != plan.rend()) last->flags |= IBV_SEND_SIGNALED;
  }
  return plan;
}

void PaintEmpty(const Buffer& buffer, std::span<uint8_t> slot) {
  std::memset(slot.data(), 0xee, buffer.slot.length);
}

void PaintMessage(const Operation& operation, const Buffer& buffer, std::span<uint8_t> slot) {
  std::vector<uint64_t> message(operation.length / sizeof(uint64_t) + 1);
  Random random(operation.content);
  for (uint64_t& word : message) word = random.Next();
  PaintEmpty(buffer, slot);
  const auto* next = reinterpret_cast<const uint8_t*>(message.data());
  for (const auto [offset, length] : buffer.pieces) {
    std::memcpy(&slot[offset - buffer.slot.offset], next, length);
    next += length;
  }
}

}  // namespace softrvt::byte_check
