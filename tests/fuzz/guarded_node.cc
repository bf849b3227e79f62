#include "tests/fuzz/guarded_node.h"

#include <tuple>

#include "tests/fuzz/fuzz.h"

namespace softrvt::fuzz {
namespace {

using rvt::Raw;

constexpr uint32_t kWindowOffset = GuardedNode::kRegionBytes / 4;
constexpr uint32_t kWindowBytes = GuardedNode::kRegionBytes / 2;

constexpr rvt::Access kAccess[kRoles] = {0,
                                         rvt::kLocalWrite,
                                         GuardedNode::kEveryRight,
                                         rvt::kRemoteRead,
                                         rvt::kLocalWrite | rvt::kRemoteWrite,
                                         rvt::kLocalWrite,
                                         GuardedNode::kEveryRight,
                                         rvt::kLocalWrite | rvt::kBindWindow,
                                         GuardedNode::kEveryRight};

}  // namespace

GuardedNode::GuardedNode(const rvt::Config& config, const tid::Config& tid_config, uint8_t number)
    : endpoint{rvt::IpAddress::V4(127, 0, 0, number), rvt::kRocePort},
      tid(tid_config),
      engine(config, *this, tid.extension()),
      cq(engine.CreateCq(256)) {
  engine.Subscribe(*this, {rvt::Topic::kPackets});
  for (size_t i = 0; i < kRoles; ++i) {
    const auto role = static_cast<Role>(i);
    keys_.push_back(engine.RegisterMemory({.pd = rvt::Pd{role == Role::kOtherPd ? 1U : 0U},
                                           .address = AddressOf(role),
                                           .length = kRegionBytes,
                                           .iova = AddressOf(role),
                                           .access = kAccess[i]}));
  }
  window_ = engine.AllocateWindow({}, rvt::WindowType::k2);
}

void GuardedNode::BindWindow(rvt::Qp& qp) {
  const rvt::WindowBinding binding{.window = window_,
                                   .new_key = window_,
                                   .region = LocalKeyOf(Role::kWindowed),
                                   .iova = AddressOf(Role::kWindowed) + kWindowOffset,
                                   .length = kWindowBytes,
                                   .access = rvt::kRemoteRead | rvt::kRemoteWrite};
  std::ignore =
      engine.PostSend(qp, {.operation = rvt::Operation::kBindWindow, .binding = &binding});
}

void GuardedNode::Revoke() {
  revoked_ = revoked_ || engine.DeregisterMemory(LocalKeyOf(Role::kRevoked)) == rvt::Status::kOk;
}

void GuardedNode::CheckAccess(rvt::MrId mr, uint64_t address, uint64_t length, Use use) {
  using enum Role;
  ++accesses;
  Check(Raw(mr) >= 1 && Raw(mr) <= kRoles, "an access names a region");
  const auto role = static_cast<Role>(Raw(mr) - 1);
  const uint64_t start = AddressOf(role) + (role == kWindowed ? kWindowOffset : 0);
  const uint64_t bytes = role == kWindowed ? kWindowBytes : kRegionBytes;
  Check(address >= start && length <= bytes && address - start <= bytes - length,
        "an access stays within its key's range");
  const bool allowed = role == kOpen || (role == kRevoked && !revoked_) ||
                       (role == kWindowed && use != Use::kAtomic) ||
                       (use == Use::kRead && (role == kSource || role == kReadOnly)) ||
                       (use == Use::kWrite && (role == kSink || role == kWriteOnly));
  Check(allowed, "an access has a live key with the right, in the QP's PD");
}

bool GuardedNode::ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) {
  CheckAccess(mr, address, into.size(), Use::kRead);
  std::ranges::fill(into, 0x5a);
  return true;
}

bool GuardedNode::WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) {
  CheckAccess(mr, address, from.size(), Use::kWrite);
  static uint8_t scratch[kRegionBytes];  // so that a sanitizer sees `from` being read
  std::ranges::copy(from, scratch);
  return true;
}

std::optional<uint64_t> GuardedNode::UpdateWord(rvt::MrId mr, uint64_t address,
                                                rvt::Operation operation, uint64_t, uint64_t) {
  const bool plain_write = operation == rvt::Operation::kAtomicWrite;
  CheckAccess(mr, address, sizeof(uint64_t), plain_write ? Use::kWrite : Use::kAtomic);
  Check(address % sizeof(uint64_t) == 0, "an atomic is aligned");
  return 0;
}

}  // namespace softrvt::fuzz
