// Follows the destroys that the verbs cannot see through: those that wait for acknowledgements, and
// those that libibverbs and librdmacm finish themselves.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "check/live/ledger.h"
#include "provider/process/auditor.h"
#include "provider/process/process.h"

namespace softrvt::check {

class Teardowns final : public provider::Auditor {
 public:
  // `on_blocked` is called with the lock held.
  Teardowns(provider::Process& process, std::function<void()> on_blocked)
      : process_(process), on_blocked_(std::move(on_blocked)) {}

  // For --check. Without it, all that this does is to answer Describe.
  void ReportTo(Ledger& ledger, Reporter& reporter);

  std::string Describe() const override;
  void OnDestroyBlocked(const void* object, std::string reason) override;
  void OnDestroyResumed(const void* object) override;
  void OnIdentifierDestroyed(void* id, uint32_t events) override;

 private:
  class Alarm;
  class Channels;

  struct Blocked {
    std::string reason;
    const CallSite* at = nullptr;
    rvt::Time report_at = rvt::kNever;
  };

  void Block(const void* object, std::string reason);

  provider::Process& process_;
  const std::function<void()> on_blocked_;
  Ledger* ledger_ = nullptr;
  Reporter* reporter_ = nullptr;
  std::map<const void*, Blocked> blocked_;
};

}  // namespace softrvt::check
