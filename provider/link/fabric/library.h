// The few functions that libfabric exports. The rest of its API is inline, over tables of its own.
#pragma once

#include <rdma/fabric.h>
#include <signal.h>

#include <string>

namespace softrvt::provider {

struct FabricLibrary {
  // Null, with the reason in `error`, if it cannot be loaded. It is never unloaded.
  static const FabricLibrary* Load(std::string& error);

  decltype(&fi_getinfo) getinfo;
  decltype(&fi_dupinfo) dupinfo;
  decltype(&fi_freeinfo) freeinfo;
  decltype(&fi_fabric) fabric;
  const char* (*strerror)(int error);
};

// Some of libfabric's providers start threads, or install handlers even for SIGINT, merely by being
// loaded. While this lives new threads take no signals, and when it goes the handlers are put back.
class SignalShelter {
 public:
  SignalShelter();
  SignalShelter(const SignalShelter&) = delete;
  ~SignalShelter();

 private:
  static constexpr int kStandardSignals = 32;

  sigset_t mask_;
  struct sigaction actions_[kStandardSignals] = {};
};

}  // namespace softrvt::provider
