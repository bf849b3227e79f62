#include "rvt/invariant.h"

#include <cstdio>
#include <cstdlib>

namespace softrvt::rvt {

[[gnu::weak]] extern const bool kInvariantsChecked = true;

void InvariantBroken(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "softrvt: %s:%d: broken invariant: %s\n", file, line, condition);
  std::abort();
}

}  // namespace softrvt::rvt
