#include "sim/report/recording.h"

#include <deque>

#include "trace/capture.h"
#include "trace/writer.h"

namespace softrvt::sim {
namespace {

class Recording final : public Watcher {
 public:
  Recording(trace::Sink* trace, trace::Sink* pcap) : trace_(trace) {
    if (trace) trace::WriteTraceHeader(*trace);
    if (pcap) capture_.emplace(*pcap, clock_);
  }

  void OnHost(const HostSpec& host, rvt::Engine& engine) override {
    if (trace_) writers_.emplace_back(*trace_, clock_, host.name).Watch(engine);
    if (capture_) engine.Subscribe(*capture_, {rvt::Topic::kPackets});
  }
  void OnTime(rvt::Time now) override { now_ = now; }
  void OnFault(net::HostIndex from, const rvt::OutgoingPacket& packet,
               const net::Fault& fault) override {
    if (trace_) writers_[from].OnFault(packet, fault);
  }
  void OnLost(net::HostIndex from, const rvt::OutgoingPacket& packet, net::Loss loss) override {
    if (trace_) writers_[from].OnLost(packet, Name(loss));
  }
  void OnFailure(net::HostIndex host, const net::Failure& failure, bool ends) override {
    if (trace_) writers_[host].OnFailure(failure, ends);
  }

  void Note(const Violation& violation) {
    if (trace_) writers_.front().Note(Name(violation.invariant) + (" broke: " + violation.text));
  }

 private:
  trace::Sink* const trace_;
  rvt::Time now_;
  const trace::Clock clock_ = [this] { return now_.time_since_epoch(); };
  std::deque<trace::Writer> writers_;
  std::optional<trace::Capture> capture_;
};

}  // namespace

Outcome SimulateAndRecord(const Scenario& scenario, rvt::Mutant mutant, trace::Sink* trace,
                          trace::Sink* pcap) {
  Recording recording(trace, pcap);
  Outcome outcome = Simulate(scenario, mutant, &recording);
  if (outcome.violation) recording.Note(*outcome.violation);
  return outcome;
}

}  // namespace softrvt::sim
