#pragma once

#include "provider/shim/hooks.h"

namespace softrvt::shim {

// Keeps the program's signal handlers out of this thread while it exists. A handler may call a
// verb, fork or exit, so whoever holds a lock that those take needs one, and must not wait for
// long.
class DeferredSignals {
 public:
  DeferredSignals() {
    if (shim_) shim_->DeferSignals();
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals() {
    if (shim_) shim_->DeliverSignals();
  }

 private:
  Shim* const shim_ = Find();
};

}  // namespace softrvt::shim
