#include "cli/launch/executable.h"

#include <elf.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "bazel/absl_strings.h"

namespace softrvt::cli {
namespace {

std::string FindOnPath(const std::string& program) {
  if (program.find('/') != program.npos) return program;
  const char* variable = std::getenv("PATH");
  for (const absl::string_view folder :
       absl::StrSplit(variable ? variable : "/bin:/usr/bin", ':')) {
    const std::string path = std::filesystem::path(ToStd(folder)) / program;
    if (access(path.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(path)) return path;
  }
  return "";
}

template <typename Struct>
bool ReadAt(std::ifstream& file, uint64_t offset, Struct& into) {
  return file.seekg(static_cast<std::streamoff>(offset))
      .read(reinterpret_cast<char*>(&into), sizeof into)
      .good();
}

std::string WhyNotLinkable(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  Elf64_Ehdr header{};
  if (!ReadAt(file, 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return "";
  if (header.e_ident[EI_CLASS] != ELFCLASS64) return "is a 32-bit program. Build it for 64 bits.";
  for (uint64_t i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    if (!ReadAt(file, header.e_phoff + i * header.e_phentsize, segment)) return "";
    if (segment.p_type == PT_INTERP) return "";
  }
  if (std::filesystem::path(path).filename().string().starts_with("ld-linux")) return "";
  return "is statically linked, and loads no libraries. Link it with the shared libc and "
         "libibverbs.";
}

// The dynamic linker and libibverbs both ignore our variables in a program that gains privileges.
std::string WhyPrivileged(const std::string& path, const struct stat& status) {
  struct statvfs mount{};
  if (statvfs(path.c_str(), &mount) == 0 && (mount.f_flag & ST_NOSUID) != 0) return "";
  std::string reason;
  if ((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) {
    reason = "is setuid";
  } else if ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid()) {
    reason = "is setgid";
  } else if (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0) {
    reason = "has file capabilities";
  } else {
    return "";
  }
  return reason +
         ", and ignores LD_PRELOAD. Run a plain copy of it or, for sudo and the like, put "
         "`softrvt run` after it.";
}

}  // namespace

std::string WhyUnreachable(const std::string& program) {
  const std::string path = FindOnPath(program);
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  std::string reason = WhyPrivileged(path, status);
  if (reason.empty()) reason = WhyNotLinkable(path);
  return reason.empty() ? "" : path + " will not see the device: it " + reason;
}

}  // namespace softrvt::cli
