// Adds to a device what helps a user find out what went wrong: --check, -v and `softrvt waits`.
#pragma once

#include "provider/device/device.h"
#include "topology/settings.h"

namespace softrvt::check {

// For rvt::Config::send_completion_delay.
rvt::Duration SendCompletionDelay(const topology::Settings& settings);

void AttachDiagnostics(provider::Device& device, const topology::Settings& settings);

}  // namespace softrvt::check
