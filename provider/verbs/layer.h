// A layer stands between libibverbs and the verbs. Only --check has one.
#pragma once

#include <cstddef>

#include "provider/abi/abi.h"

namespace softrvt::provider::verbs {

struct Layer {
  // Replaces operations with its own, which call those that were there.
  void (*wrap)(abi::Operations& operations);
  // Whether it takes over the memory of an object that has just been destructed.
  bool (*keep)(void* block, size_t size);
  // The same for a context that has been closed. It then owes it abi::FreeContext.
  bool (*keep_context)(ibv_context* context);
};

// Call it before RegisterDevice.
void SetLayer(const Layer& layer);

}  // namespace softrvt::provider::verbs
