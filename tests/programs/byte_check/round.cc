#include "tests/programs/byte_check/round.h"

#include <algorithm>
#include <cstring>

namespace softrvt::byte_check {
namespace {

constexpr uint64_t kReceiveBit = uint64_t{1} << 32;  // in a wr_id, beside the operation's index

std::span<uint8_t> SlotOf(const Arena& arena, const Buffer& buffer) {
  return {arena.bytes + buffer.slot.offset, buffer.slot.length};
}

std::vector<ibv_sge> Gather(const Arena& arena, const Buffer& buffer) {
  std::vector<ibv_sge> list;
  for (const auto [offset, length] : buffer.pieces) {
    list.push_back({reinterpret_cast<uintptr_t>(arena.bytes + offset),
                    static_cast<uint32_t>(length), arena.mr->lkey});
  }
  return list;
}

std::string Describe(const Operation& operation) {
  // By ibv_wr_opcode.
  constexpr const char* kNames[] = {
      "WRITE", "WRITE with immediate", "SEND",         "SEND with immediate",
      "READ",  "compare and swap",     "fetch and add"};
  return kNames[operation.opcode] + (" of " + std::to_string(operation.length)) + " bytes";
}

bool IsSignaled(const Operation& operation) { return (operation.flags & IBV_SEND_SIGNALED) != 0; }

ibv_wc_opcode SendOpcode(const Operation& operation) {
  if (operation.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) return IBV_WC_COMP_SWAP;
  if (operation.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) return IBV_WC_FETCH_ADD;
  if (operation.is_read()) return IBV_WC_RDMA_READ;
  return operation.is_send() ? IBV_WC_SEND : IBV_WC_RDMA_WRITE;
}

}  // namespace

Round::Round(Connection& connection, Counters& counters, std::vector<Operation> ours,
             std::vector<Operation> theirs)
    : connection_(connection),
      counters_(counters),
      ours_(std::move(ours)),
      theirs_(std::move(theirs)),
      atomic_results_(ours_.size()) {}

void Round::Run(bool sabotage) {
  Paint();
  for (const Operation& operation : ours_) {
    if (!sabotage || !operation.carries_data_out() || operation.length == 0) continue;
    const Range last = operation.local.pieces.back();
    connection_.local.bytes[last.offset + last.length - 1] ^= 1;
    break;
  }
  connection_.Barrier();
  PostReceives();  // racing the peer's requests, which may find the receiver not ready
  for (size_t i = 0; i < ours_.size(); ++i) PostRequest(i);
  AwaitCompletions();
  connection_.Barrier();

  for (const Operation& operation : theirs_) {
    CheckTarget(operation);
    if (operation.is_atomic()) counters_.own[operation.qp] += operation.operand();
  }
  Require(std::memcmp(connection_.target.bytes, &counters_.own, sizeof counters_.own) == 0,
          "an atomic did not execute exactly once");
}

void Round::Paint() {
  for (const Operation& operation : ours_) {
    const std::span<uint8_t> slot = SlotOf(connection_.local, operation.local);
    PaintEmpty(operation.local, slot);
    if (operation.carries_data_out()) PaintMessage(operation, operation.local, slot);
  }
  for (const Operation& operation : theirs_) {
    if (operation.reads_back) continue;
    const std::span<uint8_t> slot = SlotOf(connection_.target, operation.remote);
    PaintEmpty(operation.remote, slot);
    if (operation.is_read()) PaintMessage(operation, operation.remote, slot);
  }
}

void Round::PostReceives() {
  for (size_t i = 0; i < theirs_.size(); ++i) {
    const Operation& operation = theirs_[i];
    if (!operation.needs_receive()) continue;
    std::vector<ibv_sge> list;
    if (operation.is_send()) list = Gather(connection_.target, operation.remote);
    ibv_recv_wr request = {
        .wr_id = kReceiveBit | i, .sg_list = list.data(), .num_sge = static_cast<int>(list.size())};
    ibv_recv_wr* bad = nullptr;
    Require(ibv_post_recv(connection_.qps[operation.qp], &request, &bad) == 0,
            "cannot post the receive for a " + Describe(operation));
  }
}

void Round::PostRequest(size_t index) {
  const Operation& operation = ours_[index];
  std::vector<ibv_sge> list = Gather(connection_.local, operation.local);
  ibv_send_wr request = {.wr_id = index,
                         .sg_list = list.data(),
                         .num_sge = static_cast<int>(list.size()),
                         .opcode = operation.opcode,
                         .send_flags = operation.flags};
  request.imm_data = operation.operand();
  if (operation.is_atomic()) {
    // Both kinds add the operand, if the counter holds what it should.
    uint64_t& counter = counters_.peers[operation.qp];
    atomic_results_[index] = counter;
    const bool adds = operation.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    request.wr.atomic = {.remote_addr = connection_.peer_address + operation.qp * sizeof counter,
                         .compare_add = adds ? operation.operand() : counter,
                         .swap = counter + operation.operand(),
                         .rkey = connection_.peer_rkey};
    counter += operation.operand();
  } else if (!operation.is_send()) {
    const uint64_t offset = operation.length > 0 ? operation.remote.pieces[0].offset : 0;
    request.wr.rdma = {connection_.peer_address + offset, connection_.peer_rkey};
  }
  ibv_send_wr* bad = nullptr;
  Require(ibv_post_send(connection_.qps[operation.qp], &request, &bad) == 0,
          "cannot post a " + Describe(operation));
  if (operation.flags & IBV_SEND_INLINE) {
    PaintEmpty(operation.local, SlotOf(connection_.local, operation.local));
  }
}

void Round::AwaitCompletions() {
  auto due = std::ranges::count_if(ours_, IsSignaled) +
             std::ranges::count_if(theirs_, &Operation::needs_receive);
  while (due > 0) {
    ibv_wc completion{};
    const int count = ibv_poll_cq(connection_.cq, 1, &completion);
    Require(count >= 0, "ibv_poll_cq failed");
    if (count == 0) {
      connection_.Pause();
    } else if (completion.wr_id & kReceiveBit) {
      OnReceiveCompletion(completion);
    } else {
      OnSendCompletion(completion);
    }
    due -= count;
  }
}

void Round::OnSendCompletion(const ibv_wc& completion) {
  const Operation& operation = ours_.at(completion.wr_id);
  const std::string what = "our " + Describe(operation);
  Require(completion.status == IBV_WC_SUCCESS, what + ": " + ibv_wc_status_str(completion.status));
  Require(IsSignaled(operation) && completion.opcode == SendOpcode(operation) &&
              completion.qp_num == connection_.qps[operation.qp]->qp_num,
          what + " has a wrong completion");
  size_t& next = ours_checked_[operation.qp];
  Require(next <= completion.wr_id, what + " completed twice");
  for (; next <= completion.wr_id; ++next) {
    if (ours_[next].qp != operation.qp) continue;
    Require(next == completion.wr_id || !IsSignaled(ours_[next]), what + " completed out of turn");
    CheckLocal(next);
  }
}

// A receive also vouches for every WRITE before it on its QP.
void Round::OnReceiveCompletion(const ibv_wc& completion) {
  const size_t index = completion.wr_id & ~kReceiveBit;
  const Operation& operation = theirs_.at(index);
  const std::string what = "the peer's " + Describe(operation);
  Require(completion.status == IBV_WC_SUCCESS, what + ": " + ibv_wc_status_str(completion.status));
  Require(completion.opcode == (operation.is_send() ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM) &&
              completion.byte_len == operation.length &&
              ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) == operation.has_immediate() &&
              (!operation.has_immediate() || completion.imm_data == operation.operand()),
          what + " has a wrong completion");
  size_t& next = theirs_checked_[operation.qp];
  Require(next <= index, what + " completed twice");
  for (; next <= index; ++next) {
    if (theirs_[next].qp != operation.qp) continue;
    Require(next == index || !theirs_[next].needs_receive(), what + " completed out of turn");
    CheckTarget(theirs_[next]);
  }
}

void Round::CheckLocal(size_t index) {
  const Operation& operation = ours_[index];
  const Buffer& buffer = operation.local;
  if (operation.carries_data_out()) {
    // The buffer is ours again. If the device still reads it, the peer will see.
    return PaintEmpty(buffer, SlotOf(connection_.local, buffer));
  }
  expected_.resize(buffer.slot.length);
  PaintMessage(operation, buffer, expected_);
  if (operation.is_atomic()) {
    std::memcpy(&expected_[buffer.pieces[0].offset - buffer.slot.offset], &atomic_results_[index],
                sizeof(uint64_t));
  }
  Compare(operation, connection_.local, buffer);
}

void Round::CheckTarget(const Operation& operation) {
  if (operation.is_atomic() || operation.reads_back) return;
  expected_.resize(operation.remote.slot.length);
  PaintMessage(operation, operation.remote, expected_);
  Compare(operation, connection_.target, operation.remote);
}

void Round::Compare(const Operation& operation, const Arena& arena, const Buffer& buffer) {
  const std::span<uint8_t> slot = SlotOf(arena, buffer);
  if (std::memcmp(slot.data(), expected_.data(), slot.size()) == 0) return;
  const auto [found, expected] = std::ranges::mismatch(slot, expected_);
  Require(false, "wrong byte after a " + Describe(operation) + ": " + std::to_string(*found) +
                     " instead of " + std::to_string(*expected) + ", at offset " +
                     std::to_string(found - slot.begin()) + " of its slot");
}

}  // namespace softrvt::byte_check
