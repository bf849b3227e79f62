#pragma once

#include <filesystem>

namespace softrvt::cli {

// Adds the files of topology/stand_in.h to the generated tree at `root`, for each device there.
void AddStandIns(const std::filesystem::path& root);

}  // namespace softrvt::cli
