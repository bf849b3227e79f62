#include "cli/launch/environment.h"

#include <unistd.h>

#include <algorithm>
#include <vector>

#include "bazel/absl_strings.h"
#include "cli/launch/error.h"
#include "cli/launch/sysfs.h"

namespace softrvt::cli {
namespace {

std::string Inherited(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

// The user's libraries stay first, which a sanitizer's runtime needs. An outer run's shim goes.
std::string PreloadWith(const fs::path& shim) {
  std::vector<std::string> libraries =
      absl::StrSplit(Inherited("LD_PRELOAD"), absl::ByAnyChar(": \t\n"), absl::SkipEmpty());
  std::erase_if(libraries, [](const fs::path& library) { return library.filename() == kShimName; });
  libraries.push_back(shim);
  return absl::StrJoin(libraries, ":");
}

// ASan refuses to start behind a preloaded library, lest that replace malloc. The shim does not.
std::string AsanOptions() {
  const std::string inherited = Inherited("ASAN_OPTIONS");
  if (absl::StrContains(inherited, "verify_asan_link_order")) return inherited;
  return "verify_asan_link_order=0" + (inherited.empty() ? "" : ":" + inherited);
}

}  // namespace

fs::path ListableLibraryDirectory() {
  const fs::path directory = LibraryDirectory();
  if (directory.string().find_first_of(kListSeparators) == std::string::npos) return directory;
  const fs::path link = UserDirectory() / ("lib-" + Fingerprint(directory));
  if (symlink(directory.c_str(), link.c_str()) != 0 && errno != EEXIST) {
    ThrowErrno("cannot make " + link.string());
  }
  return link;
}

Variables LoaderVariables() {
  const fs::path libraries = ListableLibraryDirectory();
  return {
      {"ASAN_OPTIONS", AsanOptions()},
      {"LD_PRELOAD", PreloadWith(libraries / kShimName)},
      {"RDMAV_DRIVERS", libraries / kDriverName},
  };
}

void Export(const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), /*replace=*/1);
}

std::string ShellQuote(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) || std::string_view("%+,-./:@_").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  return "'" + absl::StrReplaceAll(text, {{"'", "'\\''"}}) + "'";
}

}  // namespace softrvt::cli
