// Each file of verbs adds its own to the table that libibverbs calls through.
#pragma once

#include <cerrno>
#include <new>
#include <type_traits>

#include "provider/abi/abi.h"
#include "provider/process/reserve.h"

namespace softrvt::provider::verbs {

void AddDeviceVerbs(abi::Operations& operations);
void AddDomainVerbs(abi::Operations& operations);
void AddMemoryVerbs(abi::Operations& operations);
void AddDeviceMemoryVerbs(abi::Operations& operations);
void AddPagingVerbs(abi::Operations& operations);
void AddCqVerbs(abi::Operations& operations);
void AddXrcVerbs(abi::Operations& operations);
void AddSrqVerbs(abi::Operations& operations);
void AddQpVerbs(abi::Operations& operations);
void AddQpStateVerbs(abi::Operations& operations);
void AddPathVerbs(abi::Operations& operations);
void AddMulticastVerbs(abi::Operations& operations);
void AddPostVerbs(abi::Operations& operations);

// Entry<F> is F as C may call it: running out of memory gives ENOMEM rather than an exception.
// The verbs that return a pointer create something, and are refused while memory is short.
template <auto kVerb, int kFailure = ENOMEM, typename... Arguments>
auto Entry(Arguments... arguments) -> decltype(kVerb(arguments...)) {
  using Result = decltype(kVerb(arguments...));
  try {
    if (std::is_pointer_v<Result> && MemoryIsShort()) throw std::bad_alloc();
    return kVerb(arguments...);
  } catch (const std::bad_alloc&) {
    errno = ENOMEM;
    if constexpr (std::is_same_v<Result, int>) return kFailure;
    return Result();
  }
}

}  // namespace softrvt::provider::verbs
