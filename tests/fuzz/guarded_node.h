// An engine whose host knows which bytes each key may reach, and aborts at any other access.
#pragma once

#include <vector>

#include "rvt/engine.h"
#include "tid/context.h"

namespace softrvt::fuzz {

// What each region is for. Only the first two are ever named in a local work request.
enum class Role : uint8_t {
  kSource,    // no rights
  kSink,      // local write only
  kOpen,      // every right
  kReadOnly,  // remote read only
  kWriteOnly,
  kSecret,    // local write only
  kOtherPd,   // every right, in a PD that no QP has
  kWindowed,  // no remote rights, but its middle half can be bound to a window
  kRevoked,   // every right, until Revoke()
};
inline constexpr size_t kRoles = rvt::Raw(Role::kRevoked) + 1;

class GuardedNode final : private rvt::Host, private rvt::Observer {
 public:
  static constexpr uint32_t kRegionBytes = 4096;
  static constexpr rvt::Access kEveryRight =
      rvt::kLocalWrite | rvt::kRemoteWrite | rvt::kRemoteRead | rvt::kRemoteAtomic;

  GuardedNode(const rvt::Config& config, const tid::Config& tid_config, uint8_t number);

  // Regions have unregistered gaps between them.
  static uint64_t AddressOf(Role role) { return (2 * rvt::Raw(role) + 1) * uint64_t{kRegionBytes}; }
  rvt::Key LocalKeyOf(Role role) const { return keys_[rvt::Raw(role)]; }
  rvt::Key RemoteKeyOf(Role role) const {
    return role == Role::kWindowed ? window_ : LocalKeyOf(role);
  }

  void BindWindow(rvt::Qp& qp);
  void Revoke();

  const rvt::Endpoint endpoint;
  uint64_t accesses = 0;
  uint64_t drops = 0;
  tid::Context tid;
  rvt::Engine engine;
  rvt::Cq* const cq;

 private:
  enum class Use : uint8_t { kRead, kWrite, kAtomic };

  void CheckAccess(rvt::MrId mr, uint64_t address, uint64_t length, Use use);

  bool ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) override;
  bool WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) override;
  std::optional<uint64_t> UpdateWord(rvt::MrId mr, uint64_t address, rvt::Operation operation,
                                     uint64_t swap_or_add, uint64_t compare) override;
  void OnCompletionEvent(void*) override {}
  void OnAsyncEvent(rvt::AsyncEvent, void*) override {}
  uint64_t Random() override { return 0xffffc00 + endpoint.ip.bytes.back(); }
  void OnPacketDropped(const rvt::IncomingPacket&, rvt::DropCause) override { ++drops; }

  std::vector<rvt::Key> keys_;
  rvt::Key window_{};
  bool revoked_ = false;
};

}  // namespace softrvt::fuzz
