#pragma once

#include <string_view>

namespace softrvt::replay {

// The value of a variable in an environment, or null.
const char* FindVariable(char* const* environment, std::string_view name);

// Brings the job's tables up to date, in the new program.
void FinishExec();

}  // namespace softrvt::replay
