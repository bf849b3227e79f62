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

std::unique_ptr<Recorder> Recorder::Start(const Options& options) {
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

  std::unique_ptr<Recorder> recorder(new Recorder(options, file));
  if (options.capture) {
    recorder->capture_.emplace(recorder->capture_sink_.emplace(*stem + kCaptureSuffix),
                               options.clock);
  }
  if (options.trace) WriteTraceHeader(recorder->trace_sink_.emplace(*stem + kTraceSuffix));
  return recorder;
}

Recorder::Recorder(const Options& options, CountersFile* file)
    : options_(options), file_(file), counter_(file->counters) {}

Recorder::~Recorder() { munmap(file_, sizeof *file_); }

net::FaultListener& Recorder::Watch(rvt::Engine& engine) {
  using enum rvt::Topic;
  std::string name = file_->program;
  if (options_.detail == Detail::kFull) name += "[" + std::to_string(file_->pid) + "]";
  if (options_.namesakes != 0) name += "#" + std::to_string(options_.namesakes + 1);
  if (!devices_.empty()) name += "/" + net::DeviceName(devices_.size());
  Device& device = devices_.emplace_back(*this);
  engine.Subscribe(counter_, {kPackets, kRecovery});
  if (capture_) engine.Subscribe(*capture_, {kPackets});
  if (trace_sink_) {
    device.writer.emplace(*trace_sink_, options_.clock, name, options_.detail).Watch(engine);
  }
  return device;
}

void Recorder::Device::OnFault(const rvt::OutgoingPacket& packet, const net::Fault& fault) {
  recorder.counter_.OnFault(packet, fault);
  if (writer) writer->OnFault(packet, fault);
}

void Recorder::Device::OnLost(const rvt::OutgoingPacket& packet, std::string_view cause) {
  recorder.counter_.OnLost(packet, cause);
  if (writer) writer->OnLost(packet, cause);
}

void Recorder::Device::OnFailure(const net::Failure& failure, bool ends) {
  recorder.counter_.OnFailure(failure, ends);
  if (writer) writer->OnFailure(failure, ends);
}

}  // namespace softrvt::trace
