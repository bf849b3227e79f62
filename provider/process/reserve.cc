#include "provider/process/reserve.h"

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <memory_resource>
#include <mutex>
#include <new>

namespace softrvt::provider {
namespace {

constexpr size_t kReserveBytes = 16 << 20;
constexpr size_t kBytesForNewWork = kReserveBytes / 8;  // the rest finishes what was begun
constexpr size_t kProbeBytes = 64 << 10;

struct alignas(std::max_align_t) Prefix {
  size_t bytes;
};

std::byte space[kReserveBytes];  // untouched pages cost nothing
std::atomic<size_t> bytes_in_use = 0;
std::mutex mutex;

// Never destroyed, since the progress thread outlives static objects.
std::pmr::memory_resource& Pools() {
  struct Resources {
    std::pmr::monotonic_buffer_resource whole{space, sizeof space,
                                              std::pmr::null_memory_resource()};
    std::pmr::unsynchronized_pool_resource pools{
        {.max_blocks_per_chunk = 4, .largest_required_pool_block = 256 << 10}, &whole};
  };
  alignas(Resources) static std::byte storage[sizeof(Resources)];
  static auto* const resources = new (storage) Resources;
  return resources->pools;
}

bool IsInReserve(const void* memory) {
  return reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(space) < sizeof space;
}

}  // namespace

void* Allocate(size_t bytes) noexcept {
  if (void* memory = std::malloc(bytes)) return memory;
  if (bytes > kReserveBytes) return nullptr;
  bytes += sizeof(Prefix) + 1;  // so that even an empty block starts inside the reserve
  try {
    const std::lock_guard lock(mutex);
    auto* prefix = new (Pools().allocate(bytes)) Prefix{bytes};
    bytes_in_use += bytes;
    return prefix + 1;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void Free(void* memory) noexcept {
  if (!IsInReserve(memory)) return std::free(memory);
  Prefix* prefix = static_cast<Prefix*>(memory) - 1;
  const std::lock_guard lock(mutex);
  bytes_in_use -= prefix->bytes;
  Pools().deallocate(prefix, prefix->bytes);
}

bool MemoryIsShort() {
  if (bytes_in_use.load(std::memory_order_relaxed) < kBytesForNewWork) return false;
  void* volatile probe = std::malloc(kProbeBytes);  // volatile, or the call is optimised away
  const bool failed = probe == nullptr;
  std::free(probe);
  return failed;
}

}  // namespace softrvt::provider
