// Lets `fail` rules make verbs fail, before those have done anything.
#pragma once

#include <algorithm>
#include <string_view>
#include <type_traits>

#include "net/fault/calls.h"
#include "provider/process/failures.h"
#include "provider/verbs/objects.h"
#include "provider/verbs/operations.h"

namespace softrvt::provider::verbs {

// Failures::OnCall, for a caller without the lock.
[[gnu::cold]] int CountCall(size_t device_index, std::string_view call);

// One of net::kCalls, as an argument of a template.
template <size_t kSize>
struct CallName {
  consteval CallName(const char (&name)[kSize]) { std::copy_n(name, kSize, text); }
  char text[kSize] = {};
};

inline Context& OwnerOf(ibv_context* context) { return Context::Of(context); }
inline Context& OwnerOf(auto* object) { return Context::Of(object->context); }

// A list of work requests fails at its first.
template <typename Request>
void NoteBadRequest(Request* first, Request** bad) {
  if (bad) *bad = first;
}
void NoteBadRequest(auto...) {}

// Failable<"name", F> is Entry<F>, unless a rule makes it fail.
template <CallName kName, auto kVerb, int kFailure = ENOMEM, typename Object, typename... Arguments>
auto Failable(Object* object, Arguments... arguments) -> decltype(kVerb(object, arguments...)) {
  static_assert(std::ranges::count(net::kCalls, kName.text, &net::Call::name) == 1);
  if (Failures::MayStrike()) [[unlikely]] {
    if (const int error = Entry<CountCall>(OwnerOf(object).device_index, kName.text)) {
      NoteBadRequest(arguments...);
      if constexpr (std::is_pointer_v<decltype(kVerb(object, arguments...))>) {
        return nullptr;
      } else {
        return kFailure < 0 ? -error : error;
      }
    }
  }
  return Entry<kVerb, kFailure>(object, arguments...);
}

}  // namespace softrvt::provider::verbs
