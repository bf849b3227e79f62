// The environment variables that put a program on the device.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "topology/settings.h"

namespace softrvt::cli {

using Variables = std::map<std::string, std::string>;

// The libraries' folder, under a name that survives in a list.
std::filesystem::path ListableLibraryDirectory();

// What the dynamic linker and rdma-core need in order to load us. SYSFS_PATH is not among them.
Variables LoaderVariables();

// Sets them in this process, and so in every program that it starts.
void Export(const Variables& variables);

// One word for a POSIX shell.
std::string ShellQuote(const std::string& text);

}  // namespace softrvt::cli
