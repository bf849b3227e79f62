// Runs one round of requests in both directions, and throws at the first wrong byte or completion.
#pragma once

#include <array>

#include "tests/programs/byte_check/connection.h"

namespace softrvt::byte_check {

// What each QP's atomic counter holds, at the peer and here.
struct Counters {
  std::array<uint64_t, kQps> peers{};
  std::array<uint64_t, kQps> own{};
};

class Round {
 public:
  Round(Connection& connection, Counters& counters, std::vector<Operation> ours,
        std::vector<Operation> theirs);

  // `sabotage` spoils one byte of what we send, to show that the peer would notice.
  void Run(bool sabotage);

 private:
  void Paint();
  void PostReceives();
  void PostRequest(size_t index);
  void AwaitCompletions();
  void OnSendCompletion(const ibv_wc& completion);
  void OnReceiveCompletion(const ibv_wc& completion);
  void CheckLocal(size_t index);
  void CheckTarget(const Operation& operation);
  void Compare(const Operation& operation, const Arena& arena, const Buffer& buffer);

  Connection& connection_;
  Counters& counters_;
  const std::vector<Operation> ours_;
  const std::vector<Operation> theirs_;
  std::vector<uint64_t> atomic_results_;       // to expect, for each of ours_
  std::array<size_t, kQps> ours_checked_{};    // each QP's requests before this index are done
  std::array<size_t, kQps> theirs_checked_{};  // likewise
  std::vector<uint8_t> expected_;
};

}  // namespace softrvt::byte_check
