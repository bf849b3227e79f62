// What the provider tells the diagnostics of the ends of objects. Every process has one.
#pragma once

#include <cstdint>
#include <string>

namespace softrvt::provider {

class Auditor {
 public:
  virtual ~Auditor() = default;

  virtual std::string Describe() const = 0;  // a line for each blocked destroy; it needs the lock

  // These bracket a destroy's wait for acknowledgements. Call them without the lock.
  virtual void OnDestroyBlocked(const void* object, std::string reason) = 0;
  virtual void OnDestroyResumed(const void* object) = 0;

  // librdmacm will now wait until so many events have been acknowledged, and then free its
  // rdma_cm_id. It needs the lock.
  virtual void OnIdentifierDestroyed(void* id, uint32_t events) = 0;
};

}  // namespace softrvt::provider
