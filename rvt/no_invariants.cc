#include "rvt/invariant.h"

namespace softrvt::rvt {

const bool kInvariantsChecked = false;

}  // namespace softrvt::rvt
