// Where the processes of a network namespace, whoever owns them, tell each other small facts.
//
// There is no daemon to ask, and no file that all of them may write. But all can open the
// namespace's own file under /proc, and the kernel keeps byte-range locks on it for as long as
// their holders live. So a notice is a read lock on one byte, whose offset spells it out.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "provider/shim/private_fd.h"

namespace softrvt::provider {

class NoticeBoard {
 public:
  static constexpr char kOfThisNamespace[] = "/proc/self/ns/net";
  // It is in the lowest bits of a notice, which also keeps the kernel from merging locks that
  // touch. A binding needs all but one bit, so every even notice is one.
  enum class Subject : uint8_t { kBindings = 0, kGroups = 1, kXrcDomains = 3 };

  // Only those who open the same file share a board. An empty path shares with nobody.
  NoticeBoard(std::string path, Subject subject) : path_(std::move(path)), subject_(subject) {}

  // These return 0 or an errno. A notice has 63 bits.
  int Open();
  int Post(uint64_t notice);
  void Withdraw(uint64_t notice);

  // In order, all that differ from `like` only in their lowest `free_bits`. Our own are included.
  std::vector<uint64_t> Read(uint64_t like, int free_bits) const;

 private:
  int SetLock(uint64_t notice, short type);

  std::string path_;
  Subject subject_;
  shim::PrivateFd file_;
};

}  // namespace softrvt::provider
