// Records one live process into files that outlast a crash. trace/collect.h gathers them.
#pragma once

#include <memory>
#include <optional>

#include "rvt/engine.h"
#include "trace/capture.h"
#include "trace/counters.h"
#include "trace/writer.h"

namespace softrvt::trace {

struct CountersFile;

// A forked child needs a Recorder of its own, and may destroy or leak its parent's.
class Recorder final : public net::FaultListener {
 public:
  struct Options {
    std::string directory;
    bool capture = false;
    bool trace = false;
    Detail detail = Detail::kFull;
    Clock clock = WallClock;
  };

  // Subscribes to `engine`, which it must outlive. Null, with errno set, if a file cannot be made.
  static std::unique_ptr<Recorder> Start(rvt::Engine& engine, const Options& options);
  ~Recorder() override;

  void OnFault(const rvt::OutgoingPacket& packet, const net::Fault& fault) override;

 private:
  explicit Recorder(CountersFile* file);

  CountersFile* file_;  // mapped
  Counter counter_;
  std::optional<MappedSink> capture_sink_;
  std::optional<Capture> capture_;
  std::optional<MappedSink> trace_sink_;
  std::optional<Writer> writer_;
};

}  // namespace softrvt::trace
