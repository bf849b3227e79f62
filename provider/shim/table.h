// The shim's record of descriptors: those of emulated files, and the provider's private ones.
// For any other descriptor each query is one load and takes no lock.
#pragma once

#include "provider/shim/hooks.h"

namespace softrvt::shim {

// Like open() on the node: a descriptor, or -1 and errno.
int OpenNode(Node node, int flags);

bool IsEmulated(int fd);
bool IsHidden(int fd);

// False if `fd` is not emulated. Otherwise `result` and errno are as write() leaves them.
bool WriteEmulated(int fd, const void* bytes, size_t count, ssize_t& result);

// Call before `fd` is closed.
void Forget(int fd);
int Close(int fd, int (*close)(int));  // forgets it too
// Call once `copy` has become a duplicate of `original`. It replaces whatever `copy` was.
void NoteDuplicate(int original, int copy);
// Moves a private descriptor away from this number. False, with errno set, if there is no room.
bool Vacate(int fd);

// No descriptor from this number on is emulated or hidden.
unsigned EndOfTable();

extern std::atomic<DescriptorWatcher*> descriptor_watcher;  // null without --check

// False until the provider has found the shim, and in a child of vfork.
bool IsOwner();

void OnImmediateExit();

}  // namespace softrvt::shim
