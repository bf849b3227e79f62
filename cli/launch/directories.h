// Where the launcher finds its libraries and keeps what it generates.
#pragma once

#include <filesystem>
#include <string_view>

namespace softrvt::cli {

namespace fs = std::filesystem;

inline constexpr char kShimName[] = "libsoftrvt-shim.so";
inline constexpr char kReplayName[] = "libsoftrvt-replay.so";
inline constexpr char kGdbScriptName[] = "replay.gdb";
inline constexpr char kDriverName[] = "libsoftrvt";  // libibverbs appends "-rdmavNN.so"

// LD_PRELOAD and RDMAV_DRIVERS split at these, and have no way to quote them.
inline constexpr std::string_view kListSeparators = " :;$";

// PREFIX/lib/softrvt, for the PREFIX/bin/softrvt that is running. Throws if it is incomplete.
fs::path LibraryDirectory();

// $TMPDIR/softrvt-UID, which no other user can enter. Its name has none of kListSeparators.
fs::path UserDirectory();

// A folder in UserDirectory() for one run. If the launcher is killed, a later one removes it.
class ScratchDirectory {
 public:
  ScratchDirectory();
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  int lock_ = -1;
};

}  // namespace softrvt::cli
