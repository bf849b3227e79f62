#if __has_include(<rdma/fabric.h>)

#include "provider/link/fabric/library.h"

#include <dlfcn.h>

namespace softrvt::provider {

const FabricLibrary* FabricLibrary::Load(std::string& error) {
  constexpr const char* kName = "libfabric.so.1";
  static FabricLibrary library;
  if (library.strerror) return &library;

  // Such a program opens our device from inside libfabric, which cannot be entered twice.
  if (void* programs = dlopen(kName, RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(programs);
    error = "the program itself uses libfabric, which cannot also carry the device; use --link udp";
    return nullptr;
  }
  void* handle = dlopen(kName, RTLD_NOW | RTLD_LOCAL);
  const auto find = [handle]<typename Function>(Function& function, const char* name) {
    return (function = reinterpret_cast<Function>(dlsym(handle, name))) != nullptr;
  };
  if (handle && find(library.getinfo, "fi_getinfo") && find(library.dupinfo, "fi_dupinfo") &&
      find(library.freeinfo, "fi_freeinfo") && find(library.fabric, "fi_fabric") &&
      find(library.strerror, "fi_strerror")) {
    return &library;
  }
  error = std::string(dlerror()) + "; install libfabric (on Debian, the package libfabric1)";
  return nullptr;
}

SignalShelter::SignalShelter() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &mask_);
  for (int signal = 1; signal < kStandardSignals; ++signal) {
    sigaction(signal, nullptr, &actions_[signal]);
  }
}

SignalShelter::~SignalShelter() {
  for (int signal = 1; signal < kStandardSignals; ++signal) {
    struct sigaction now = {};
    sigaction(signal, nullptr, &now);
    if (now.sa_handler != actions_[signal].sa_handler)
      sigaction(signal, &actions_[signal], nullptr);
  }
  pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
}

}  // namespace softrvt::provider

#endif
