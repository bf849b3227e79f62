// Memory for when malloc has none. A step of the engine cannot be undone half way, so it must not
// fail. It draws on this reserve, and the verbs that add work are refused before it runs out.
#pragma once

#include <cstddef>

namespace softrvt::provider {

void* Allocate(size_t bytes) noexcept;  // null if the reserve is spent too
void Free(void* memory) noexcept;

// Whether a verb that creates or posts something should fail with ENOMEM.
bool MemoryIsShort();

}  // namespace softrvt::provider
