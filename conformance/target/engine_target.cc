#include "conformance/target/engine_target.h"

#include "conformance/script/script.h"
#include "conformance/target/engine_verbs.h"

namespace softrvt::conformance {
namespace {

// The addresses of the vector in RC-04. No socket ever sees them.
constexpr rvt::Route kIpv4Route{{rvt::IpAddress::V4(192, 0, 2, 1), 49152},
                                {rvt::IpAddress::V4(192, 0, 2, 2), rvt::kRocePort}};
constexpr rvt::Route kIpv6Route{
    {{{0x20, 1, 0x0d, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}}, 49152},
    {{{0x20, 1, 0x0d, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2}}, rvt::kRocePort}};
constexpr size_t kMaxUnexaminedPackets = 1 << 16;

class EngineTarget : public Target {
 public:
  explicit EngineTarget(rvt::Mutant mutant) : mutant_(mutant) {}

  bool exact() const override { return true; }

  void Begin(const std::map<std::string, uint64_t>& settings) override {
    auto unused = settings;
    const auto take = [&]<typename T>(const char* name, T& value) {
      if (auto setting = unused.extract(name)) value = static_cast<T>(setting.mapped());
    };
    rvt::Config config{.mutant = mutant_};
    tid::Config tid;
    bool ipv6 = false;
    take("ipv6", ipv6);
    take("roce", config.standard_roce);
    take("send_window", config.send_window_bytes);
    take("sink_budget", config.sink_budget_bytes);
    take("min_ack_timeout", config.min_ack_timeout);
    take("adaptive", config.recovery);
    take("tid", tid.enabled);
    take("flows", tid.flows);
    take("entries", tid.entries);
    take("flow_packets", tid.flow_packets);
    take("link_speed", tid.link_bits_per_second);
    take("peer_limit", tid.unbounded_peer_limit);
    if (!unused.empty()) throw ScriptError("the engine has no setting " + unused.begin()->first);
    route_ = ipv6 ? kIpv6Route : kIpv4Route;
    verbs_ = std::make_unique<EngineVerbs>(config, tid, route_);
    arrivals().clear();
    injected_.clear();
    held_ = false;
  }

  Message Call(const Message& call) override {
    Deliver();
    const Message result = verbs_->Serve(call);
    Settle();
    return result;
  }

  Envelope EnvelopeToDevice() const override {
    return {route_.destination.ip.bytes, route_.source.ip.bytes, route_.destination.port};
  }

  void Inject(const Envelope& envelope, const Buffer& bytes) override {
    injected_.emplace_back(bytes,
                           rvt::Route{{{envelope.source}, envelope.source_port}, route_.source});
    Settle();
  }

  void Hold(bool held) override {
    held_ = held;
    Settle();
  }

  Nanoseconds Now() const override { return verbs_->engine().now().time_since_epoch(); }

  void Advance(Nanoseconds deadline) override {
    if (held_) throw ScriptError("time cannot pass within a batch");
    rvt::Engine& engine = verbs_->engine();
    engine.SetTime(std::max(engine.now(), std::min(engine.NextDeadline(), rvt::Time(deadline))));
    Settle();
  }

 private:
  void Deliver() {
    std::vector<rvt::IncomingPacket> batch;
    for (const auto& [bytes, route] : injected_) batch.push_back({bytes, route});
    if (!batch.empty()) verbs_->engine().Receive(batch);
    injected_.clear();
  }

  // Does all that the engine would do without time passing.
  void Settle() {
    if (held_) return;
    Deliver();
    rvt::Engine& engine = verbs_->engine();
    engine.RunTimers();
    while (engine.HasOutput() && arrivals().size() < kMaxUnexaminedPackets) {
      engine.Transmit(batch_);
      for (const auto& [bytes, route, tag] : batch_.packets()) {
        arrivals().push_back(
            {Buffer(bytes.begin(), bytes.end()),
             {route.source.ip.bytes, route.destination.ip.bytes, route.source.port},
             Now()});
      }
      batch_.Clear();
    }
  }

  rvt::Mutant mutant_;
  rvt::Route route_;
  std::unique_ptr<EngineVerbs> verbs_;
  std::vector<std::pair<Buffer, rvt::Route>> injected_;
  rvt::PacketBatch batch_{64 * rvt::kMaxPacketBytes, 64};
  bool held_ = false;
};

}  // namespace

std::unique_ptr<Target> MakeEngineTarget(rvt::Mutant mutant) {
  return std::make_unique<EngineTarget>(mutant);
}

}  // namespace softrvt::conformance
