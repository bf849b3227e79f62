// Adds to a runtime what helps a user find out what went wrong: --check, -v and `softrvt waits`.
#pragma once

#include "provider/runtime/runtime.h"
#include "provider/settings/settings.h"

namespace softrvt::check {

// For rvt::Config::send_completion_delay.
rvt::Duration SendCompletionDelay(const provider::Settings& settings);

void AttachDiagnostics(provider::Runtime& runtime, const provider::Settings& settings);

}  // namespace softrvt::check
