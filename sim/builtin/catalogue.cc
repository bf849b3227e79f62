#include "sim/builtin/catalogue.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "sim/scenario/file.h"

namespace softrvt::sim {
namespace {

constexpr size_t kMaxFileBytes = 64 << 20;

constexpr struct {
  const char* name;
  const char* text;
} kFiles[] = {
#include "sim/builtin/files.inc"
};

NamedScenario Named(std::string name, const Scenario& scenario) {
  return {std::move(name), scenario.description, scenario.seed, [scenario](uint64_t seed) {
            Scenario seeded = scenario;
            seeded.seed = seed;
            return seeded;
          }};
}

// Empty, with errno set, on failure.
std::optional<std::string> ReadFile(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (!file) return std::nullopt;
  std::string text;
  char chunk[4096];
  for (size_t count;
       text.size() <= kMaxFileBytes && (count = std::fread(chunk, 1, sizeof(chunk), file)) > 0;) {
    text.append(chunk, count);
  }
  const int failure = std::ferror(file) ? errno : text.size() > kMaxFileBytes ? EFBIG : 0;
  std::fclose(file);
  errno = failure;
  return failure == 0 ? std::optional(std::move(text)) : std::nullopt;
}

}  // namespace

std::vector<NamedScenario> BuiltInScenarios() {
  std::vector<NamedScenario> all = {
      {"random", "Hosts, QPs, work, mistakes and faults, all from the seed", 1, RandomScenario}};
  for (const auto& [name, text] : kFiles) {
    std::string error;
    all.push_back(Named(name, ParseScenario(text, name, error).value()));
  }
  return all;
}

std::optional<NamedScenario> OpenScenario(const std::string& name, std::string& error) {
  for (NamedScenario& built_in : BuiltInScenarios()) {
    if (built_in.name == name) return std::move(built_in);
  }
  const std::optional<std::string> text = ReadFile(name);
  if (!text) {
    error = "'" + name + "' is no built-in scenario (softrvt sim --list), and as a file: " +
            std::strerror(errno);
    return std::nullopt;
  }
  const std::optional<Scenario> scenario = ParseScenario(*text, name, error);
  return scenario ? std::optional(Named(name, *scenario)) : std::nullopt;
}

}  // namespace softrvt::sim
