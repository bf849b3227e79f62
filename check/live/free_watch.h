#pragma once

#include <functional>

#include "provider/shim/hooks.h"

namespace softrvt::check {

using Verdict = shim::FreeWatcher::Verdict;

// Shows `on_free` the blocks that this thread frees from now on, until it has had enough. False if
// the process's free does not pass the shim, as under valgrind.
bool WatchFrees(std::function<Verdict(void* block)> on_free);

}  // namespace softrvt::check
