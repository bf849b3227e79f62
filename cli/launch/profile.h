// --profile: adapter profiles, built in or in a TOML file.
#pragma once

#include <string>

namespace softrvt::cli {

// The profile's values as the provider takes them, in SOFTRVT_ADAPTER. Throws if it is wrong.
std::string ReadProfile(const std::string& name_or_path);

}  // namespace softrvt::cli
