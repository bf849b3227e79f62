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
  if (!stem || (options.capture && !CreateEmpty(*stem + kCaptureSuffix))) return nullptr;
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
  return recorder;
}

Recorder::Recorder(CountersFile* file) : file_(file), counter_(file->counters) {}

Recorder::~Recorder() { munmap(file_, sizeof *file_); }

Counters& Recorder::counters() { return file_->counters; }

}  // namespace softrvt::trace
