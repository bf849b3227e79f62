#include "provider/recording.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "provider/log.h"
#include "trace/recorder.h"

namespace softrvt::provider {
namespace {

// Serves --stats under `softrvt env`, where no launcher collects. A crash loses the line.
void CountUntilExit(Process& process, const std::string& path) {
  trace::Counters& counters = process.Attach(std::make_unique<trace::Counters>());
  trace::Counter& counter = process.Attach(std::make_unique<trace::Counter>(counters));
  for (const auto& device : process.devices()) {
    device->engine().Subscribe(counter, {rvt::Topic::kPackets, rvt::Topic::kRecovery});
    device->SetFaultListener(&counter);
  }
  process.AtExit([&counters, path] {
    const std::string error =
        trace::AppendStatsLine(path, getpid(), program_invocation_short_name, counters);
    if (!error.empty()) Warn("%s", error.c_str());
  });
}

}  // namespace

void StartRecording(Process& process, const topology::Settings& settings, int namesakes) {
  if (settings.output_directory.empty()) {
    if (const std::string lost = NeedsLauncher(settings); !lost.empty()) Warn("%s", lost.c_str());
    if (!settings.stats_file.empty()) CountUntilExit(process, settings.stats_file);
    return;
  }
  trace::Recorder::Options options = {.directory = settings.output_directory,
                                      .capture = !settings.pcap_file.empty(),
                                      .trace = !settings.trace_file.empty()};
  if (settings.virtual_time) {
    options.namesakes = namesakes;
    options.detail = trace::Detail::kRepeatable;
    options.clock = [&process] { return process.scheduler().Now().time_since_epoch(); };
  }
  std::unique_ptr<trace::Recorder> started = trace::Recorder::Start(options);
  if (!started) {
    return Warn("this process will not be counted or traced: %s: %s",
                settings.output_directory.c_str(), strerror(errno));
  }
  trace::Recorder& recorder = process.Attach(std::move(started));
  for (const auto& device : process.devices()) {
    device->SetFaultListener(&recorder.Watch(device->engine()));
  }
}

}  // namespace softrvt::provider
