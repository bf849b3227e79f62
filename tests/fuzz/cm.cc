// The connection manager's parser, and a manager that admits and answers whatever parses.
#include <tuple>

#include "rvt/cm/manager.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/guarded_node.h"

namespace softrvt::fuzz {
namespace {

namespace cm = rvt::cm;

void CheckRoundTrip(rvt::Bytes mad) {
  const std::optional<cm::Message> message = cm::Decode(mad);
  if (!message) return;
  const cm::Mad encoded = Encode(*message);
  const std::optional<cm::Message> again = cm::Decode(encoded);
  Check(again && Encode(*again) == encoded, "a message survives a round trip");
}

class Listener final : public cm::Client {
 public:
  explicit Listener(GuardedNode& node) : manager({.home = node.endpoint}, node.engine, *this) {}

  cm::Admission Admit(uint64_t, rvt::Bytes private_data) override {
    cm::IpHeader::Load(private_data);
    return cm::Admission::kAdmit;
  }
  void OnEvent(const cm::Event& event) override {
    using enum cm::EventKind;
    ids.insert(event.id);
    if (event.kind == kRequest) std::ignore = manager.Accept(event.id, {});
    if (event.kind == kReply) std::ignore = manager.Confirm(event.id);
    if (event.kind == kDisconnected) std::ignore = manager.Disconnect(event.id);
    if (event.kind == kLookup) std::ignore = manager.Answer(event.id, {});
  }
  uint64_t Random() override { return ++draws_; }  // so that the input can name a connection

  std::set<cm::Id> ids;
  cm::Manager manager;

 private:
  uint64_t draws_ = 0;
};

void Run(Input& input) {
  GuardedNode node({}, {}, 1);
  Listener listener(node);
  cm::Manager& manager = listener.manager;
  const rvt::Endpoint peer{rvt::IpAddress::V4(127, 0, 0, 2), rvt::kRocePort};
  const auto run_next_timer = [&] {
    if (manager.NextDeadline() == rvt::kNever) return false;
    node.engine.SetTime(manager.NextDeadline());
    manager.RunTimers();
    return true;
  };
  listener.ids = {manager.Connect(peer, {}), manager.Resolve(peer, {})};
  while (!input.empty()) {
    const rvt::Bytes mad = input.Take(sizeof(cm::Mad));
    CheckRoundTrip(mad);
    manager.OnDatagram({peer, node.endpoint}, mad);
    const size_t next = input.Below(4);
    if (next == 1) run_next_timer();
    if (next == 2) manager.OnUnreachable(peer, input.Take(input.Below(256)));
    if (next == 3) std::ignore = manager.Disconnect(*listener.ids.rbegin());
  }
  for (const cm::Id id : listener.ids) manager.Destroy(id);
  while (run_next_timer()) {
  }
  Check(manager.connection_count() == 0, "no connection outlives its timers");
}

}  // namespace
}  // namespace softrvt::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  softrvt::fuzz::Input input(data, size);
  softrvt::fuzz::Run(input);
  return 0;
}
