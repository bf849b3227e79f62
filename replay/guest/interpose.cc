// The few library functions that matter and make no system call.
#include <dlfcn.h>
#include <pthread.h>

#include "replay/guest/call.h"
#include "replay/guest/tricks.h"

namespace replay = softrvt::replay;

std::span<const char> replay::ignored_lockers;

namespace {

template <typename Function>
Function* Next(std::atomic<Function*>& cache, const char* name) {
  Function* function = cache.load(std::memory_order_relaxed);
  if (!function) cache = function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
  return function;
}

void OnLockCall(const void* caller) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(caller) -
                           reinterpret_cast<uintptr_t>(replay::ignored_lockers.data());
  if (replay::job && offset >= replay::ignored_lockers.size()) replay::NoteLockCall();
}

}  // namespace

// Most races between threads lie just before a lock, or just after it is given up. Read locks are
// left out: UCX takes one whenever the heap grows, which would let a trace change the run.
extern "C" {

[[gnu::visibility("default")]] int pthread_mutex_lock(pthread_mutex_t* mutex) {
  static std::atomic<int (*)(pthread_mutex_t*)> next;
  OnLockCall(__builtin_return_address(0));
  return Next(next, __func__)(mutex);
}

[[gnu::visibility("default")]] int pthread_mutex_trylock(pthread_mutex_t* mutex) {
  static std::atomic<int (*)(pthread_mutex_t*)> next;
  OnLockCall(__builtin_return_address(0));
  return Next(next, __func__)(mutex);
}

[[gnu::visibility("default")]] int pthread_mutex_unlock(pthread_mutex_t* mutex) {
  static std::atomic<int (*)(pthread_mutex_t*)> next;
  const int error = Next(next, __func__)(mutex);
  OnLockCall(__builtin_return_address(0));
  return error;
}

[[gnu::visibility("default")]] int pthread_rwlock_wrlock(pthread_rwlock_t* lock) {
  static std::atomic<int (*)(pthread_rwlock_t*)> next;
  OnLockCall(__builtin_return_address(0));
  return Next(next, __func__)(lock);
}

}  // extern "C"

// libstdc++'s std::random_device would ask the processor.
#define SOFTRVT_RANDOM_DEVICE "_ZNSt13random_device9_M_getvalEv"
[[gnu::visibility("default")]] unsigned DrawFromDevice(void* device) asm(SOFTRVT_RANDOM_DEVICE);
unsigned DrawFromDevice(void* device) {
  static std::atomic<unsigned (*)(void*)> next;
  if (!replay::job) return Next(next, SOFTRVT_RANDOM_DEVICE)(device);
  return static_cast<unsigned>(replay::Self().entropy.Next());
}
