// The few library functions that matter and make no system call.
#include <dlfcn.h>
#include <pthread.h>

#include "replay/guest/call.h"

namespace replay = softrvt::replay;

namespace {

template <typename Function>
Function* Next(std::atomic<Function*>& cache, const char* name) {
  Function* function = cache.load(std::memory_order_relaxed);
  if (!function) cache = function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
  return function;
}

}  // namespace

// Most races between threads lie between one lock and the next. Every verb takes a lock too.
extern "C" [[gnu::visibility("default")]] int pthread_mutex_lock(pthread_mutex_t* mutex) {
  static std::atomic<int (*)(pthread_mutex_t*)> next;
  if (replay::job) replay::SchedulingPoint();
  return Next(next, "pthread_mutex_lock")(mutex);
}

// libstdc++'s std::random_device would ask the processor.
#define SOFTRVT_RANDOM_DEVICE "_ZNSt13random_device9_M_getvalEv"
[[gnu::visibility("default")]] unsigned DrawFromDevice(void* device) asm(SOFTRVT_RANDOM_DEVICE);
unsigned DrawFromDevice(void* device) {
  static std::atomic<unsigned (*)(void*)> next;
  if (!replay::job) return Next(next, SOFTRVT_RANDOM_DEVICE)(device);
  return static_cast<unsigned>(replay::Self().entropy.Next());
}
