// Adds to a device what helps a user find out what went wrong: --check, -v and `softrvt waits`.
#pragma once

#include "provider/process/process.h"
#include "topology/settings.h"

namespace softrvt::check {

// For the fields of rvt::Config with these names.
rvt::Duration SendCompletionDelay(const topology::Settings& settings);
rvt::Duration FirstCompletionsDelay(const topology::Settings& settings);

void AttachDiagnostics(provider::Process& process, const topology::Settings& settings);

}  // namespace softrvt::check
