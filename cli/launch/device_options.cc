#include "cli/launch/device_options.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <unistd.h>

#include <random>

#include "cli/launch/directories.h"
#include "cli/launch/error.h"
#include "cli/launch/job.h"
#include "cli/launch/profile.h"

namespace softrvt::cli {
namespace {

using Form = topology::Setting::Form;

bool CanBind(const rvt::IpAddress& address) {
  sockaddr_in ipv4{.sin_family = AF_INET};
  sockaddr_in6 ipv6{.sin6_family = AF_INET6};
  std::memcpy(&ipv4.sin_addr, &address.bytes[12], sizeof ipv4.sin_addr);
  std::memcpy(&ipv6.sin6_addr, address.bytes.data(), sizeof ipv6.sin6_addr);
  const uint32_t host_order = ntohl(ipv4.sin_addr.s_addr);
  if (address.is_v4() ? host_order >= INADDR_UNSPEC_GROUP : address.bytes[0] == 0xff) return false;
  const int fd = socket(address.is_v4() ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const int result = address.is_v4() ? bind(fd, reinterpret_cast<sockaddr*>(&ipv4), sizeof ipv4)
                                     : bind(fd, reinterpret_cast<sockaddr*>(&ipv6), sizeof ipv6);
  close(fd);
  return result == 0;
}

// Finds out before a long run, and without touching the file, that its output could not be kept.
void CheckWritable(const char* option, const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  errno = EISDIR;
  const bool writable = fs::exists(status)
                            ? !fs::is_directory(status) && access(path.c_str(), W_OK) == 0
                            : access((path.parent_path() / "").c_str(), W_OK) == 0;
  if (!writable) ThrowErrno(std::string(option) + ": cannot write " + path.string(), kExitUsage);
}

void CheckOutputFiles() {
  std::map<fs::path, std::string> options;
  for (const topology::Setting& setting : topology::AllSettings()) {
    const char* path = std::getenv(setting.variable);
    if (setting.form != Form::kFile || path == nullptr || *path == '\0') continue;
    CheckWritable(setting.option, fs::absolute(path));
    if (fs::is_other(path)) continue;  // a terminal or a pipe may well take both
    const auto [first, is_new] = options.emplace(fs::weakly_canonical(path), setting.option);
    if (!is_new) {
      throw Failure(kExitUsage, first->second + " and " + setting.option + " name the same file");
    }
  }
}

}  // namespace

void DeviceOptions::Declare(Command command) {
  for (const topology::Setting& setting : topology::AllSettings()) {
    if (setting.form == Form::kFlag) {
      command.Flag(setting.option, setting.help, [this, &setting] { Take(setting, "1"); });
    } else if (setting.form != Form::kInternal) {
      command.Option(
          setting.option, setting.value_name, setting.help,
          [this, &setting](const std::string& value) { return Take(setting, value); },
          setting.is_list() ? Times::kAny : Times::kAtMostOnce);
    }
  }
}

std::string DeviceOptions::Take(const topology::Setting& setting, std::string value) {
  const std::string problem = setting.apply(value, given_);
  if (!problem.empty()) return problem;
  const std::string names = setting.option;
  shell_words_.emplace_back(setting.variable,
                            " " + names.substr(names.find("--")) +
                                (setting.form == Form::kFlag ? "" : " " + ShellQuote(value)));
  if (setting.form == Form::kFile || setting.form == Form::kInputs) value = fs::absolute(value);
  std::string& variable = variables_[setting.variable];
  variable = setting.is_list() && !variable.empty() ? variable + "\n" + value : value;
  return "";
}

std::string DeviceOptions::ShellWords(const std::set<std::string>& without) const {
  std::string all;
  for (const auto& [variable, words] : shell_words_) {
    if (variable != kSeedVariable && !without.contains(variable)) all += words;
  }
  return all;
}

topology::Settings DeviceOptions::Apply() {
  Variables variables = variables_;
  // A run inside another adds its rules and limits to the outer one's.
  for (const char* name : {"SOFTRVT_FAULT", "SOFTRVT_LIMIT"}) {
    const char* outer = std::getenv(kJobVariable) ? std::getenv(name) : nullptr;
    if (outer && *outer && variables.contains(name)) {
      variables[name].insert(0, std::string(outer) + "\n");
    }
  }
  Export(variables);
  if (const char* profile = std::getenv("SOFTRVT_PROFILE"); profile && *profile) {
    const Variables values = {{"SOFTRVT_ADAPTER", ReadProfile(profile)}, {"SOFTRVT_PROFILE", ""}};
    for (const auto& [name, value] : values) variables_[name] = value;
    Export(values);
  }
  topology::Settings settings;
  const std::string problem = topology::LoadSettings(settings);
  if (!problem.empty()) throw Failure(kExitUsage, problem);
  if (settings.address && !CanBind(*settings.address)) {
    throw Failure(kExitUsage, std::string("--addr '") + std::getenv("SOFTRVT_ADDR") +
                                  "': expected an address of this host, and not a link-local one");
  }
  CheckOutputFiles();
  return settings;
}

void DeviceOptions::PickSeed(topology::Settings& settings) {
  if (settings.seed || !settings.needs_seed()) return;
  settings.seed = std::random_device()();
  variables_[kSeedVariable] = std::to_string(*settings.seed);
  Export({{kSeedVariable, variables_[kSeedVariable]}});
  Say("using --seed " + variables_[kSeedVariable]);
}

}  // namespace softrvt::cli
