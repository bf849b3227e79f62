#pragma once

#include <memory>

#include "conformance/target/target.h"
#include "rvt/mutant.h"

namespace softrvt::conformance {

// Our own engine, in virtual time.
std::unique_ptr<Target> MakeEngineTarget(rvt::Mutant mutant = rvt::Mutant::kNone);

}  // namespace softrvt::conformance
