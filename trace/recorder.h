// Records one live process into files that outlast a crash. trace/collect.h gathers them.
#pragma once

#include <list>
#include <memory>
#include <optional>

#include "rvt/engine.h"
#include "trace/capture.h"
#include "trace/counters.h"
#include "trace/writer.h"

namespace softrvt::trace {

struct CountersFile;

// A forked child needs a Recorder of its own, and may destroy or leak its parent's.
class Recorder {
 public:
  struct Options {
    std::string directory;
    bool capture = false;
    bool trace = false;
    Detail detail = Detail::kFull;
    int namesakes = 0;  // with kRepeatable, which shows no PID, this tells processes apart
    Clock clock = WallClock;
  };

  // Null, with errno set, if a file cannot be made.
  static std::unique_ptr<Recorder> Start(const Options& options);
  ~Recorder();

  // Subscribes to the engine of the next device, which it must outlive. The result records that
  // device's faults.
  net::FaultListener& Watch(rvt::Engine& engine);

 private:
  struct Device final : net::FaultListener {
    explicit Device(Recorder& recorder) : recorder(recorder) {}
    void OnFault(const rvt::OutgoingPacket& packet, const net::Fault& fault) override;
    void OnLost(const rvt::OutgoingPacket& packet, std::string_view cause) override;
    void OnFailure(const net::Failure& failure, bool ends) override;

    Recorder& recorder;
    std::optional<Writer> writer;
  };

  Recorder(const Options& options, CountersFile* file);

  Options options_;
  CountersFile* file_;  // mapped
  Counter counter_;
  std::optional<MappedSink> capture_sink_;
  std::optional<Capture> capture_;
  std::optional<MappedSink> trace_sink_;
  std::list<Device> devices_;
};

}  // namespace softrvt::trace
