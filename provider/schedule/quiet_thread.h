#pragma once

namespace softrvt::provider {

// Starts a detached thread that takes none of the program's signals. Returns 0 or an errno.
int StartQuietThread(void* (*run)(void*), void* argument);

}  // namespace softrvt::provider
