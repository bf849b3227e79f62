// What the supervisor tells the user.
#pragma once

#include <unistd.h>

#include <string>

#include "replay/job/job.h"

namespace softrvt::replay {

// For Warnings::Give. Each Notice::Kind is a topic too.
enum Topic : uint8_t { kTopicIsolation = Notice::kKinds, kTopicQuiet, kTopicInput };

void Say(const std::string& message, int output = STDERR_FILENO);

std::string Seconds(Nanos time);               // "1.000250 s"
std::string Describe(const Process& process);  // "rping[1002]"
std::string Describe(const Notice& notice);
// A line for each of the process's threads, and for each line of what its device has said.
std::string DescribeWaits(Job& job, const Process& process, const std::string& last_words);

}  // namespace softrvt::replay
