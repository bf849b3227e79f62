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
};

// Call it before RegisterDevice.
void SetLayer(const Layer& layer);

}  // namespace softrvt::provider::verbs
