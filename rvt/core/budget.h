#pragma once

#include "rvt/base/pool.h"
#include "rvt/core/environment.h"

namespace softrvt::rvt {

// The bytes that may be on their way to one socket (RC-21, RC-94 to RC-96).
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

}  // namespace softrvt::rvt
