// Defines a function that stands in for one of libc's:
//
//   INTERPOSE(int, dup, int fd) { return NEXT(dup)(fd); }
//
// The C++ name differs from the symbol's, so libc's own declarations and macros do not matter.
#pragma once

#include <dlfcn.h>

#include <atomic>

namespace softrvt::shim {

inline void* NextSymbol(std::atomic<void*>& cache, const char* name) {
  void* symbol = cache.load(std::memory_order_relaxed);
  if (!symbol) [[unlikely]] {
    cache.store(symbol = dlsym(RTLD_NEXT, name), std::memory_order_relaxed);
  }
  return symbol;
}

}  // namespace softrvt::shim

// The symbol is looked up at load time, since dlsym is not safe in a signal handler or after vfork,
// and on demand if another library's constructor calls it before that.
#define INTERPOSE(Result, name, ...)                                                              \
  extern "C" [[gnu::visibility("default")]] Result Interposed_##name(__VA_ARGS__) __asm__(#name); \
  static std::atomic<void*> next_##name;                                                          \
  [[gnu::constructor]] static void Resolve_##name() {                                             \
    ::softrvt::shim::NextSymbol(next_##name, #name);                                              \
  }                                                                                               \
  Result Interposed_##name(__VA_ARGS__)

#define NEXT(name) \
  reinterpret_cast<decltype(&Interposed_##name)>(::softrvt::shim::NextSymbol(next_##name, #name))
