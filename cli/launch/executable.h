#pragma once

#include <string>

namespace softrvt::cli {

// Says why the program, named as execvp takes it, would not see the device, and what to do about
// it. Empty if nothing stands in the way, or if the program cannot be found.
std::string WhyUnreachable(const std::string& program);

}  // namespace softrvt::cli
