#include "trace/recorder.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "trace/process_files.h"

namespace softrvt::trace {
namespace {

bool CreateEmpty(const std::string& path) {
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  return fd >= 0 && close(fd) == 0;
}

// One PID can come by several times: after exec, after reuse, or in another PID namespace.
std::optional<std::string> ClaimStem(const std::string& directory) {
  for (int use = 0;; ++use) {
    std::string stem = directory + "/" + std::to_string(getpid()) + "-" + std::to_string(use);
    if (CreateEmpty(stem + kCountersSuffix)) return stem;
    if (errno != EEXIST) return std::nullopt;
  }
}

}  // namespace

std::unique_ptr<Recorder> Recorder::Start(rvt::Engine& engine, const Options& options) {
  const std::optional<std::string> stem = ClaimStem(options.directory);
  if (!stem) return nullptr;
  if (options.capture && !CreateEmpty(*stem + kCaptureSuffix)) return nullptr;
  if (options.trace && !CreateEmpty(*stem + kTraceSuffix)) return nullptr;
  void* memory = MapForWriting(*stem + kCountersSuffix, 0, sizeof(CountersFile));
  if (memory == nullptr) return nullptr;
  auto* file = new (memory) CountersFile;
  std::strncpy(file->program, program_invocation_short_name, sizeof file->program - 1);
  file->start_ns = WallClock().count();
  file->pid = getpid();

  using enum rvt::Topic;
  std::unique_ptr<Recorder> recorder(new Recorder(file));
  engine.Subscribe(recorder->counter_, {kPackets, kRecovery});
  if (options.capture) {
    Sink& sink = recorder->capture_sink_.emplace(*stem + kCaptureSuffix);
    engine.Subscribe(recorder->capture_.emplace(sink, options.clock), {kPackets});
  }
  if (options.trace) {
    std::string host = file->program;
    if (options.detail == Detail::kFull) host += "[" + std::to_string(file->pid) + "]";
    Sink& sink = recorder->trace_sink_.emplace(*stem + kTraceSuffix);
    WriteTraceHeader(sink);
    recorder->writer_.emplace(sink, options.clock, host, options.detail).Watch(engine);
  }
  return recorder;
}

Recorder::Recorder(CountersFile* file) : file_(file), counter_(file->counters) {}

Recorder::~Recorder() { munmap(file_, sizeof *file_); }

void Recorder::OnFault(const rvt::OutgoingPacket& packet, const net::Fault& fault) {
  counter_.OnFault(packet, fault);
  if (fault.rule >= 0 && fault.rule < int{kWatchedRules}) file_->fired_rules[fault.rule] = true;
  if (writer_) writer_->OnFault(packet, fault);
}

}  // namespace softrvt::trace
