// Two connection managers on real engines, joined in virtual time by a wire that a test controls.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "rvt/cm/manager.h"
#include "rvt/wire/header.h"

namespace softrvt::rvt::cm {

inline constexpr uint64_t kService = ServiceId(0x106, 7174);

class Peer final : public Host, public Client {
 public:
  Peer(uint8_t number, Config config)
      : listener{IpAddress::V4(10, 0, 0, number), 7174},
        random_(number),
        manager(AtHome(config), engine, *this) {}

  std::vector<EventKind> kinds() const {
    std::vector<EventKind> kinds;
    for (const Event& event : events) kinds.push_back(event.kind);
    return kinds;
  }

  const Endpoint listener;
  bool alive = true;
  bool busy = false;
  std::vector<Event> events;
  std::function<void(const Event&)> react = [](const Event&) {};

 private:
  Config AtHome(Config config) const {
    config.home = {listener.ip, config.standard_roce ? kRocePort : uint16_t{50000}};
    return config;
  }
  Admission Admit(uint64_t service_id, Bytes) override {
    if (service_id != kService) return Admission::kNoListener;
    return busy ? Admission::kBusy : Admission::kAdmit;
  }
  void OnEvent(const Event& event) override {
    events.push_back(event);
    react(event);
  }
  uint64_t Random() override { return random_(); }
  bool ReadMemory(MrId, uint64_t, MutableBytes) override { return false; }
  bool WriteMemory(MrId, uint64_t, Bytes) override { return false; }
  std::optional<uint64_t> UpdateWord(MrId, uint64_t, Operation, uint64_t, uint64_t) override {
    return std::nullopt;
  }
  void OnCompletionEvent(void*) override {}
  void OnAsyncEvent(AsyncEvent, void*) override {}

  std::mt19937_64 random_;

 public:
  Engine engine{rvt::Config{}, *this};
  Manager manager;
};

class Peers {
 public:
  explicit Peers(const Config& config = {}) : a(1, config), b(2, config) {}

  // Gives the delay of each copy of a message that arrives.
  using Fate = std::function<std::vector<Duration>(const std::string& name)>;
  void LoseFirst(const std::string& victim) {
    fate = [victim, lost = false](const std::string& name) mutable {
      return std::vector<Duration>(name != victim || std::exchange(lost, true), Duration{0});
    };
  }

  void RunFor(Duration length) {
    const Time end = now + length;
    while (true) {
      Collect(a, b);
      Collect(b, a);
      const Time arrival = flying_.empty() ? kNever : flying_.begin()->first;
      const Time next = std::min({arrival, a.manager.NextDeadline(), b.manager.NextDeadline()});
      now = std::min(next, end);
      a.engine.SetTime(now);
      b.engine.SetTime(now);
      if (next > end) return;
      if (next == arrival) Deliver(flying_.extract(flying_.begin()).mapped());
      a.manager.RunTimers();
      b.manager.RunTimers();
    }
  }

  Peer a;
  Peer b;
  Time now;
  Fate fate = [](const std::string&) { return std::vector{Duration{0}}; };
  std::vector<std::string> names;  // of all that was sent, lost or not
  std::vector<Message> messages;
  std::vector<Route> routes;

 private:
  struct Flight {
    Peer& from;
    Peer& to;
    Route route;
    std::vector<uint8_t> bytes;
  };

  void Collect(Peer& from, Peer& to) {
    for (; from.engine.HasOutput(); batch_.Clear()) {
      from.engine.Transmit(batch_);
      if (!from.alive) continue;
      for (const OutgoingPacket& packet : batch_.packets()) {
        messages.push_back(Decode(ParsePacket(packet.bytes).value().payload).value());
        names.push_back(Name(messages.back()));
        routes.push_back(packet.route);
        for (const Duration delay : fate(names.back())) {
          flying_.emplace(
              now + delay,
              Flight{from, to, packet.route, {packet.bytes.begin(), packet.bytes.end()}});
        }
      }
    }
  }

  static void Deliver(const Flight& flight) {
    if (!flight.to.alive) {
      return flight.from.manager.OnUnreachable(flight.route.destination, flight.bytes);
    }
    const IncomingPacket packet{flight.bytes, flight.route};
    flight.to.engine.Receive({&packet, 1});
  }

  PacketBatch batch_{16 * kMaxPacketBytes, 64};
  std::multimap<Time, Flight> flying_;
};

}  // namespace softrvt::rvt::cm
