#include "trace/collect.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <list>

#include "trace/capture.h"
#include "trace/process_files.h"
#include "trace/writer.h"

namespace softrvt::trace {
namespace {

class MappedInput {
 public:
  explicit MappedInput(const std::string& path) {
    const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    struct stat status{};
    if (fd < 0 || fstat(fd, &status) != 0) {
      error_ = errno;
    } else if (status.st_size > 0) {
      void* memory = mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, fd, 0);
      if (memory == MAP_FAILED) {
        error_ = errno;
      } else {
        bytes_ = {static_cast<const char*>(memory), static_cast<size_t>(status.st_size)};
      }
    }
    if (fd >= 0) close(fd);
  }
  MappedInput(const MappedInput&) = delete;
  MappedInput& operator=(const MappedInput&) = delete;
  ~MappedInput() {
    if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  }

  std::string_view bytes() const { return bytes_; }
  int error() const { return error_; }

 private:
  std::string_view bytes_;
  int error_ = 0;
};

struct Process {
  std::string stem;
  CountersFile file;
};

class Collector {
 public:
  void FindProcesses(const std::string& directory) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
      std::filesystem::path path = entry->path();
      if (path.extension() != kCountersSuffix) continue;
      const MappedInput input(path);
      if (!Check(input, path) || input.bytes().size() != sizeof(CountersFile)) continue;
      Process process{.stem = path.replace_extension()};
      std::memcpy(&process.file, input.bytes().data(), sizeof process.file);
      if (process.file.pid != 0) processes_.push_back(process);
    }
    if (error) problems_.push_back("cannot read " + directory + ": " + error.message());
    std::ranges::sort(processes_, {}, [](const Process& each) { return each.file.start_ns; });
  }

  void AppendStats(const std::string& path) {
    for (const auto& [stem, file] : processes_) {
      const std::string_view program(file.program, strnlen(file.program, sizeof file.program));
      const std::string error = AppendStatsLine(path, file.pid, program, file.counters);
      if (!error.empty()) return problems_.push_back(error);
    }
  }

  void Merge(const char* suffix, void (*merge)(const std::vector<std::string_view>&, Sink&),
             const std::string& path) {
    std::list<MappedInput> inputs;
    std::vector<std::string_view> parts;
    for (const Process& process : processes_) {
      const MappedInput& input = inputs.emplace_back(process.stem + suffix);
      if (Check(input, process.stem + suffix)) parts.push_back(input.bytes());
    }
    FileSink sink(path);
    merge(parts, sink);
    Close(sink);
  }

  const std::vector<std::string>& problems() const { return problems_; }

 private:
  bool Check(const MappedInput& input, const std::string& path) {
    if (input.error() == 0) return true;
    problems_.push_back("cannot read " + path + ": " + std::strerror(input.error()));
    return false;
  }

  bool Close(FileSink& sink) {
    if (sink.Close()) return true;
    problems_.push_back(sink.error());
    return false;
  }

  std::vector<Process> processes_;
  std::vector<std::string> problems_;
};

}  // namespace

std::vector<std::string> Collect(const std::string& directory, const Outputs& outputs) {
  Collector collector;
  collector.FindProcesses(directory);
  if (!outputs.stats.empty()) collector.AppendStats(outputs.stats);
  if (!outputs.pcap.empty()) collector.Merge(kCaptureSuffix, MergeCaptures, outputs.pcap);
  if (!outputs.trace.empty()) collector.Merge(kTraceSuffix, MergeTraces, outputs.trace);
  return collector.problems();
}

}  // namespace softrvt::trace
