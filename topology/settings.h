// What `softrvt run` tells the provider. Each option travels in one SOFTRVT_* environment variable,
// as the text that the user typed, and both sides read it with the same table in settings.cc.
// To add an option, add a field here and a row there.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "check/finding.h"
#include "net/fault/plan.h"
#include "rvt/config.h"
#include "rvt/types.h"
#include "topology/adapter.h"

namespace softrvt::topology {

struct Settings {
  net::FaultPlan faults;  // LoadSettings copies `seed` into it
  std::optional<uint64_t> seed;
  bool virtual_time = false;

  Adapter adapter;
  std::string profile;  // the launcher reads it, and hands on its values in its place

  bool tid = true;
  std::optional<rvt::Recovery> recovery;
  bool never_give_up = false;
  std::optional<rvt::Duration> min_ack_timeout;

  uint32_t host = 0;
  uint32_t devices = 1;
  std::optional<rvt::IpAddress> address;  // if unset, sockets bind loopback only
  bool roce = false;
  std::optional<uint32_t> rcvbuf_bytes;
  bool offloads = true;
  std::string link = "udp";  // or "shm", "libfabric" or "libfabric:PROVIDER"
  bool allow_untested_rdma_core = false;

  bool verbose = false;
  bool check = false;
  check::KindSet suppressed;
  std::optional<uint32_t> check_hold_us;
  std::optional<check::WatchedByte> check_watch;
  std::vector<std::string> suppression_files;  // only the launcher reads them
  bool default_suppressions = true;
  bool poison = true;

  // The files that the user named. A process never writes them itself: it records into files of
  // its own in `output_directory`, and the launcher merges those however the process ended.
  std::string stats_file;
  std::string pcap_file;
  std::string trace_file;
  std::string check_report_file;
  std::string output_directory;  // empty if nobody will collect
  std::string run_log;           // empty but under --fail-each
  bool learns_calls = false;     // in its first run
  std::string job_directory;     // empty under `softrvt env`

  bool is_cluster() const { return host > 0 || devices > 1; }
  bool has_fixed_address() const { return address || link.starts_with("libfabric"); }
  bool needs_seed() const { return !faults.empty() || virtual_time; }
};

struct Setting {
  enum class Form {
    kFlag,      // the variable is "1" or "0"
    kValue,     // given at most once
    kList,      // may be repeated; the variable has one value on each line
    kFile,      // a file to write; the launcher makes the path absolute and checks it first
    kInputs,    // a list of files to read; the launcher makes the paths absolute
    kInternal,  // set by the launcher, and has no option
  };

  bool is_list() const { return form == Form::kList || form == Form::kInputs; }

  const char* option;
  const char* variable;
  Form form;
  const char* value_name;
  const char* help;
  // Returns what was expected instead of `value`, or "" if it was stored.
  std::string (*apply)(std::string_view value, Settings& settings);
};

std::span<const Setting> AllSettings();

// Reads the environment. Returns a message that names the variable at fault, or "".
std::string LoadSettings(Settings& settings);

// Returns a message if the settings contradict each other, or "". LoadSettings calls it too.
std::string FindConflict(const Settings& settings);

inline constexpr char kVirtualNeedsLauncher[] =
    "--virtual needs `softrvt run`, which keeps the job's clock. For a debugger, add --pause-at "
    "0s.";

// Returns a message if an output was asked for that only `softrvt run` can gather and none will.
std::string NeedsLauncher(const Settings& settings);

}  // namespace softrvt::topology
