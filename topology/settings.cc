#include "topology/settings.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstdlib>

#include "net/fault/text.h"
#include "net/fault/units.h"
#include "topology/cluster.h"
#include "topology/run_log.h"

namespace softrvt::topology {
namespace {

using enum Setting::Form;

template <auto kField, bool kWhenGiven = true>
std::string SetFlag(std::string_view, Settings& settings) {
  settings.*kField = kWhenGiven;
  return "";
}

template <auto kField>
std::string SetText(std::string_view value, Settings& settings) {
  settings.*kField = value;
  return value.empty() ? "expected a value" : "";
}

template <auto kField, uint64_t kMin, uint64_t kMax>
std::string SetNumber(std::string_view value, Settings& settings) {
  const std::optional<uint64_t> number = net::ParseCount(value);
  if (!number || *number < kMin || *number > kMax) {
    return "expected a whole number from " + std::to_string(kMin) + " to " + std::to_string(kMax);
  }
  settings.*kField = *number;
  return "";
}

template <typename Field, typename Value>
std::string Store(Field& field, const std::optional<Value>& parsed, const char* syntax) {
  if (!parsed) return std::string("expected ") + syntax;
  field = *parsed;
  return "";
}

template <auto kField>
std::string SetChance(std::string_view value, Settings& settings) {
  return Store(settings.faults.*kField, net::ParseProbability(value), net::kProbabilitySyntax);
}

std::string SetDelay(std::string_view value, Settings& settings) {
  return Store(settings.faults.delay, net::ParseDuration(value), net::kDurationSyntax);
}

std::string SetMinAckTimeout(std::string_view value, Settings& settings) {
  return Store(settings.min_ack_timeout, net::ParseDuration(value), net::kDurationSyntax);
}

std::string SetRecovery(std::string_view value, Settings& settings) {
  const std::string name = net::Lower(net::Trim(value));
  if (name != "classic" && name != "adaptive") return "expected classic or adaptive";
  settings.recovery = name == "classic" ? rvt::Recovery::kClassic : rvt::Recovery::kAdaptive;
  return "";
}

std::string AddRule(std::string_view value, Settings& settings) {
  std::string problem;
  ParseFault(value, net::RuleScope::kProcess, settings.faults, problem);
  return problem;
}

std::string SetAdapter(std::string_view values, Settings& settings) {
  while (!values.empty()) {
    const std::string_view value = values.substr(0, values.find(','));
    std::string problem = ApplyProfileValue(value, settings.adapter);
    if (!problem.empty()) return problem;
    values.remove_prefix(std::min(value.size() + 1, values.size()));
  }
  return "";
}

std::string AddLimit(std::string_view value, Settings& settings) {
  return LowerLimit(value, settings.adapter);
}

std::string SetReceiveBuffer(std::string_view value, Settings& settings) {
  std::optional<uint64_t> bytes = net::ParseSize(value);
  if (bytes && (*bytes < 32 << 10 || *bytes > 1 << 30)) bytes.reset();
  return Store(settings.rcvbuf_bytes, bytes, "a size from 32KiB to 1GiB, such as 212992");
}

std::string SetAddress(std::string_view value, Settings& settings) {
  const std::string text(value);
  const rvt::IpAddress any_v4 = rvt::IpAddress::V4(0, 0, 0, 0);
  rvt::IpAddress address = any_v4;
  if (inet_pton(AF_INET, text.c_str(), &address.bytes[12]) != 1 &&
      inet_pton(AF_INET6, text.c_str(), address.bytes.data()) != 1) {
    return "expected an IPv4 or IPv6 address";
  }
  if (address == any_v4 || address == rvt::IpAddress{}) {
    return "expected one address of this host, since it becomes the device's GID";
  }
  settings.address = address;
  return "";
}

std::string SetLink(std::string_view value, Settings& settings) {
  settings.link = value;
  const bool known = value == "udp" || value == "shm" || value == "libfabric" ||
                     (value.starts_with("libfabric:") && !value.ends_with(':'));
  return known ? "" : "expected udp, shm, libfabric or libfabric:PROVIDER";
}

std::string Suppress(std::string_view value, Settings& settings) {
  if (const std::optional<check::Kind> kind = check::KindNamed(value)) {
    settings.suppressed.set(rvt::Raw(*kind));
    return "";
  }
  return "expected one of " + check::KindNames();
}

std::string AddSuppressionFile(std::string_view value, Settings& settings) {
  settings.suppression_files.emplace_back(value);
  return value.empty() ? "expected a file" : "";
}

std::string SetWatch(std::string_view value, Settings& settings) {
  return Store(settings.check_watch, check::ParseWatchedByte(value),
               "CQ:CID+OFFSET, as a finding gives it");
}

constexpr Setting kSettings[] = {
    {"--loss", "SOFTRVT_LOSS", kValue, "P", "Drop this share of the packets sent: 2% or 0.02",
     SetChance<&net::FaultPlan::loss>},
    {"--dup", "SOFTRVT_DUP", kValue, "P", "Send this share twice",
     SetChance<&net::FaultPlan::duplicate>},
    {"--reorder", "SOFTRVT_REORDER", kValue, "P", "Send this share behind the next packet",
     SetChance<&net::FaultPlan::reorder>},
    {"--corrupt", "SOFTRVT_CORRUPT", kValue, "P", "Flip one bit in this share",
     SetChance<&net::FaultPlan::corrupt>},
    {"--delay", "SOFTRVT_DELAY", kValue, "TIME", "Delay every packet, as in 200us", SetDelay},
    {"--fault", "SOFTRVT_FAULT", kList, "RULE",
     "An aimed fault, such as 'drop 2nd ack' or 'port down at 1s for 200ms'", AddRule},
    {"--seed", "SOFTRVT_SEED", kValue, "N", "Seed of the faults; picked and printed if not given",
     SetNumber<&Settings::seed, 0, UINT64_MAX>},
    {"--virtual", "SOFTRVT_VIRTUAL", kFlag, "",
     "Run the whole job on a simulated network and clock, so that a seed repeats it exactly",
     SetFlag<&Settings::virtual_time>},

    {"--profile", "SOFTRVT_PROFILE", kValue, "NAME|FILE",
     "Have the limits and capabilities of connectx, e810, rxe, hfi1 or a TOML file",
     SetText<&Settings::profile>},
    {"", "SOFTRVT_ADAPTER", kInternal, "", "", SetAdapter},
    {"--limit", "SOFTRVT_LIMIT", kList, "NAME=VALUE",
     "Lower a limit of the device, as in max_qp=2 or memlock=64KiB", AddLimit},

    {"--no-tid", "SOFTRVT_NO_TID", kFlag, "", "Never use TID RDMA", SetFlag<&Settings::tid, false>},
    {"--recovery", "SOFTRVT_RECOVERY", kValue, "MODE",
     "classic (the default) waits out ACK timeouts; adaptive probes for a loss early", SetRecovery},
    {"--min-ack-timeout", "SOFTRVT_MIN_ACK_TIMEOUT", kValue, "TIME",
     "A floor under the ACK timeout of every QP", SetMinAckTimeout},
    {"--never-give-up", "SOFTRVT_NEVER_GIVE_UP", kFlag, "",
     "Keep connections to a peer that is stopped in a debugger", SetFlag<&Settings::never_give_up>},

    {"--devices", "SOFTRVT_DEVICES", kValue, "N", "How many devices: softrvt0, softrvt1 and so on",
     SetNumber<&Settings::devices, 1, net::kMaxDevices>},
    {"--host", "SOFTRVT_HOST", kValue, "H", "Run on host H, whose device D is 127.H.0.(D+1)",
     SetNumber<&Settings::host, 0, net::kLastHost>},
    {"--addr", "SOFTRVT_ADDR", kValue, "IP", "Be reachable from other hosts, at this address",
     SetAddress},
    {"--roce", "SOFTRVT_ROCE", kFlag, "", "Speak standard RoCEv2 on UDP port 4791; needs --addr",
     SetFlag<&Settings::roce>},
    {"--rcvbuf", "SOFTRVT_RCVBUF", kValue, "BYTES", "Receive buffer of each socket",
     SetReceiveBuffer},
    {"--no-offload", "SOFTRVT_NO_OFFLOAD", kFlag, "", "Send each packet as a datagram of its own",
     SetFlag<&Settings::offloads, false>},
    {"--link", "SOFTRVT_LINK", kValue, "LINK", "udp (the default), shm or libfabric[:PROVIDER]",
     SetLink},
    {"--allow-untested-rdma-core", "SOFTRVT_ALLOW_UNTESTED_RDMA_CORE", kFlag, "",
     "Try to load under a release of rdma-core that has not been tested",
     SetFlag<&Settings::allow_untested_rdma_core>},

    {"-v,--verbose", "SOFTRVT_VERBOSE", kFlag, "", "Explain each refused verb and error completion",
     SetFlag<&Settings::verbose>},
    {"--check", "SOFTRVT_CHECK", kFlag, "", "Find the bugs that adapters hide; exit 66 on an error",
     SetFlag<&Settings::check>},
    {"--check-report", "SOFTRVT_CHECK_REPORT", kFile, "FILE",
     "Append one JSON line for each finding; or SARIF, to a FILE.sarif",
     SetText<&Settings::check_report_file>},
    {"--suppress", "SOFTRVT_SUPPRESS", kList, "KIND", "Do not report findings of this kind",
     Suppress},
    {"--suppressions", "SOFTRVT_SUPPRESSIONS", kInputs, "FILE",
     "Do not report findings that match a KIND:PATTERN line of this file", AddSuppressionFile},
    {"--no-default-suppressions", "SOFTRVT_NO_DEFAULT_SUPPRESSIONS", kFlag, "",
     "Also report what stock libraries do by design",
     SetFlag<&Settings::default_suppressions, false>},
    {"--no-poison", "SOFTRVT_NO_POISON", kFlag, "",
     "Put no garbage in the undefined fields of a failed completion",
     SetFlag<&Settings::poison, false>},
    {"--check-hold", "SOFTRVT_CHECK_HOLD", kValue, "MICROSECONDS",
     "How long --check holds back a send's completion (default 1000)",
     SetNumber<&Settings::check_hold_us, 0, 1'000'000>},
    {"--check-watch", "SOFTRVT_CHECK_WATCH", kValue, "CQ:CID+OFFSET",
     "Find the store that changes this byte of this request", SetWatch},

    {"--stats", "SOFTRVT_STATS", kFile, "FILE", "Append one JSON line of counters for each process",
     SetText<&Settings::stats_file>},
    {"--pcap", "SOFTRVT_PCAP", kFile, "FILE", "Write a packet capture",
     SetText<&Settings::pcap_file>},
    {"--trace", "SOFTRVT_TRACE", kFile, "FILE", "Write every event, for `softrvt trace`",
     SetText<&Settings::trace_file>},
    {"", "SOFTRVT_OUTPUT_DIRECTORY", kInternal, "", "", SetText<&Settings::output_directory>},
    {"", kRunLogVariable, kInternal, "", "", SetText<&Settings::run_log>},
    {"", "SOFTRVT_LEARN_CALLS", kInternal, "", "", SetFlag<&Settings::learns_calls>},
    {"", "SOFTRVT_JOB", kInternal, "", "", SetText<&Settings::job_directory>},
};

std::string ApplyVariable(const Setting& setting, std::string_view text, Settings& settings) {
  if (setting.form == kFlag && text != "1") return text == "0" ? "" : "expected 0 or 1";
  while (setting.is_list() && text.find('\n') != text.npos) {
    const size_t end = text.find('\n');
    std::string problem = setting.apply(text.substr(0, end), settings);
    if (!problem.empty()) return problem;
    text.remove_prefix(end + 1);
  }
  return setting.apply(text, settings);
}

}  // namespace

std::span<const Setting> AllSettings() { return kSettings; }

std::string LoadSettings(Settings& settings) {
  for (const Setting& setting : kSettings) {
    const char* text = secure_getenv(setting.variable);
    if (text == nullptr || *text == '\0') continue;
    const std::string problem = ApplyVariable(setting, text, settings);
    if (!problem.empty()) return std::string(setting.variable) + " '" + text + "': " + problem;
  }
  settings.faults.seed = settings.seed.value_or(0);
  return FindConflict(settings);
}

std::string FindConflict(const Settings& settings) {
#if !defined(__x86_64__)
  if (settings.virtual_time) return "--virtual needs an x86-64 processor";
#endif
  if (settings.virtual_time && (settings.address || settings.link != "udp")) {
    return "--virtual has a network of its own, so it excludes --addr, --roce and --link";
  }
  if (settings.address && settings.is_cluster()) {
    return "--addr gives the one device its address, so it excludes --devices and --host";
  }
  if (settings.has_fixed_address() &&
      std::ranges::count(settings.faults.failures, net::Failure::Kind::kChangeGid,
                         &net::Failure::kind) > 0) {
    return "'change gid' picks the device's next address, so it excludes --addr and libfabric";
  }
  if (settings.adapter.infiniband() && settings.address &&
      (settings.roce || !PlaceOf(*settings.address))) {
    return "a LID names no other machine, so an InfiniBand profile excludes --roce, and any --addr "
           "but 127.H.0.(D+1)";
  }
  if (settings.link == "shm" && settings.address) {
    return "--link shm reaches no other machine, so it excludes --addr and --roce";
  }
  if (settings.roce && !settings.address) return "--roce needs --addr";
  if (settings.roce && settings.link != "udp") return "--roce works only with --link udp";
  if (!settings.check) {
    if (!settings.check_report_file.empty()) return "--check-report needs --check";
    if (settings.suppressed.any()) return "--suppress needs --check";
    if (!settings.suppression_files.empty()) return "--suppressions needs --check";
    if (!settings.default_suppressions) return "--no-default-suppressions needs --check";
    if (!settings.poison) return "--no-poison needs --check";
    if (settings.check_watch) return "--check-watch needs --check";
    if (settings.check_hold_us) return "--check-hold needs --check";
  }
  return "";
}

std::string NeedsLauncher(const Settings& settings) {
  for (const net::Failure& failure : settings.faults.failures) {
    if (!failure.is_shared() || !settings.job_directory.empty()) continue;
    return "'" + FormatFailure(failure) + "' needs `softrvt run`, which gives all processes one " +
           "clock. It can start a shell or a debugger.";
  }
  if (!settings.profile.empty())
    return "SOFTRVT_PROFILE is read only by `softrvt run` and `softrvt env`";
  const char* option = !settings.pcap_file.empty()           ? "--pcap"
                       : !settings.trace_file.empty()        ? "--trace"
                       : !settings.check_report_file.empty() ? "--check-report"
                       : !settings.suppression_files.empty() ? "--suppressions"
                                                             : nullptr;
  if (option == nullptr || !settings.output_directory.empty()) return "";
  return std::string(option) + " needs `softrvt run`, which merges the output of all processes. " +
         "It can start a shell or a debugger.";
}

}  // namespace softrvt::topology
