#pragma once

#include <map>
#include <memory>

#include "rvt/base/pool.h"
#include "rvt/core/environment.h"

namespace softrvt::rvt {

// The bytes that may be on their way to one socket (RC-21, RC-94 to RC-96), or other units that
// only the peer's answers give back (TID-105).
class Budget final : public Pool {
 public:
  Budget(Environment& environment, uint32_t max_bytes);

  static uint32_t CostOf(uint32_t payload_bytes, uint32_t packets) {
    return payload_bytes + packets * kPacketOverheadBytes;
  }

  void OnLoss();
  void OnDelivered(uint32_t bytes);

 private:
  void OnLineChanged() override;

  Environment& environment_;
  const uint32_t max_bytes_;
  uint32_t delivered_bytes_ = 0;  // since the limit last changed
  Timer patience_;
};

// A budget for each destination, which lasts while a QP shares it.
class DestinationBudgets {
 public:
  explicit DestinationBudgets(uint32_t limit) : limit_(limit) {}
  DestinationBudgets(const DestinationBudgets&) = delete;
  DestinationBudgets& operator=(const DestinationBudgets&) = delete;

  std::shared_ptr<Budget> For(Environment& environment, const Endpoint& destination);
  uint64_t used() const;
  unsigned CountWaiters() const;

 private:
  const uint32_t limit_;
  std::map<Endpoint, std::weak_ptr<Budget>> budgets_;
};

}  // namespace softrvt::rvt
