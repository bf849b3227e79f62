#pragma once

#include <memory>

#include "rvt/mutant.h"
#include "tests/conformance/target/target.h"

namespace softrvt::conformance {

// Our own engine, in virtual time.
std::unique_ptr<Target> MakeEngineTarget(rvt::Mutant mutant = rvt::Mutant::kNone);

}  // namespace softrvt::conformance
