#include "rvt/mutant.h"

namespace softrvt::rvt {

const bool kMutantsLinked = false;

}  // namespace softrvt::rvt
