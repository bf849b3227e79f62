#include "net/virtual/network.h"

#include <algorithm>

#include "net/fault/random.h"

namespace softrvt::net {
namespace {

constexpr uint64_t kIpAndUdpBytes = 28;

rvt::Duration TimeOnWire(uint64_t bytes, uint64_t bits_per_second) {
  if (bits_per_second == 0) return {};
  return rvt::Duration(static_cast<__uint128_t>(bytes) * 8'000'000'000 / bits_per_second);
}

}  // namespace

struct Network::Wire {
  HostIndex from = 0;
  Link link;
  std::vector<std::pair<rvt::Time, rvt::Time>> partitions;
  rvt::Time busy_until;
  std::deque<Flight> flights;

  rvt::Time next_arrival() const { return flights.empty() ? rvt::kNever : flights.front().arrival; }
};

struct Network::Port : FaultListener {
  Port(Network& network, HostIndex index, const rvt::IpAddress& address, FaultPlan plan)
      : network(network), index(index), address(address), injector(std::move(plan), this) {}

  void OnFault(const rvt::OutgoingPacket& packet, const Fault& fault) override {
    for (NetworkListener* listener : network.listeners_) listener->OnFault(index, packet, fault);
  }

  bool HasOutage(std::optional<HostIndex> peer, rvt::Time time) const {
    return std::ranges::any_of(outages, [&](const Outage& outage) {
      return outage.peer == peer && outage.start <= time && time < outage.end;
    });
  }
  bool IsDown(rvt::Time time) const { return HasOutage(std::nullopt, time); }

  Network& network;
  const HostIndex index;
  const rvt::IpAddress address;
  Injector injector;
  std::vector<Wire> incoming;
  std::vector<Outage> outages;
};

const char* Name(Loss loss) {
  static constexpr const char* kNames[] = {"queue-full", "partition", "too-big", "port-down"};
  return kNames[rvt::Raw(loss)];
}

Network::Network() = default;
Network::~Network() = default;

HostIndex Network::AddHost(const rvt::IpAddress& address, FaultPlan plan) {
  const HostIndex index = ports_.size();
  ports_.push_back(std::make_unique<Port>(*this, index, address, std::move(plan)));
  return index;
}

Network::Wire& Network::WireBetween(HostIndex from, HostIndex to) {
  std::vector<Wire>& incoming = ports_[to]->incoming;
  const auto wire = std::ranges::find(incoming, from, &Wire::from);
  return wire != incoming.end() ? *wire : incoming.emplace_back(Wire{.from = from});
}

void Network::SetLink(HostIndex from, HostIndex to, const Link& link) {
  WireBetween(from, to).link = link;
}

void Network::AddPartition(HostIndex from, HostIndex to, rvt::Time start, rvt::Time end) {
  WireBetween(from, to).partitions.emplace_back(start, end);
}

void Network::AddOutage(HostIndex host, const Outage& outage) {
  ports_[host]->outages.push_back(outage);
}

void Network::Send(HostIndex from, std::span<rvt::OutgoingPacket> packets, rvt::Time now) {
  for (const rvt::OutgoingPacket& packet : ports_[from]->injector.Apply(packets, now)) {
    Launch(from, packet, now);
  }
}

void Network::Launch(HostIndex from, const rvt::OutgoingPacket& packet, rvt::Time now) {
  const auto port = std::ranges::find(ports_, packet.route.destination.ip, &Port::address);
  const HostIndex to = port == ports_.end() ? from : (*port)->index;
  if (ports_[from]->IsDown(now)) return Lose(from, packet, Loss::kPortDown);
  if (ports_[from]->HasOutage(to, now)) return Lose(from, packet, Loss::kPartition);
  Wire& wire = WireBetween(from, to);
  const Link& link = wire.link;
  const rvt::PacketTag& tag = packet.tag;
  const auto covers_now = [now](const auto& span) {
    return span.first <= now && now < span.second;
  };
  if (!tag.farewell && std::ranges::any_of(wire.partitions, covers_now)) {
    return Lose(from, packet, Loss::kPartition);
  }
  if (link.mtu != 0 && packet.bytes.size() + kIpAndUdpBytes > link.mtu) {
    return Lose(from, packet, Loss::kTooBig);
  }
  if (!tag.farewell && link.queue_bytes != 0 &&
      wire.busy_until - now > TimeOnWire(link.queue_bytes, link.bits_per_second)) {
    return Lose(from, packet, Loss::kQueueFull);
  }

  wire.busy_until = std::max(wire.busy_until, now) +
                    TimeOnWire(packet.bytes.size() + kIpAndUdpBytes, link.bits_per_second);
  rvt::Time arrival = wire.busy_until + link.delay;
  if (link.jitter.count() != 0) {
    Random random = Random::From({ports_[from]->injector.plan().seed, from, tag.qp_ordinal,
                                  tag.work_ordinal, tag.offset, tag.attempt});
    arrival += rvt::Duration(random.Between(0, link.jitter.count()));
  }
  if (!wire.flights.empty()) arrival = std::max(arrival, wire.flights.back().arrival);

  Flight& flight = wire.flights.emplace_back(Flight{arrival, {}, packet.route, tag});
  if (!spare_bytes_.empty()) {
    flight.bytes = std::move(spare_bytes_.back());
    spare_bytes_.pop_back();
  }
  flight.bytes.assign(packet.bytes.begin(), packet.bytes.end());
  for (NetworkListener* listener : listeners_) listener->OnLaunched(from, packet, arrival);
}

void Network::Lose(HostIndex from, const rvt::OutgoingPacket& packet, Loss loss) {
  for (NetworkListener* listener : listeners_) listener->OnLost(from, packet, loss);
}

void Network::Advance(rvt::Time now) {
  for (const auto& port : ports_) {
    // Each leaves at its own time, however late this call comes.
    while (port->injector.NextDeadline() <= now && port->injector.NextDeadline() != rvt::kNever) {
      Send(port->index, {}, port->injector.NextDeadline());
    }
  }
}

void Network::OnTimeout(rvt::Time now) {
  for (const auto& port : ports_) {
    port->injector.OnTimeout();
    Send(port->index, {}, now);
  }
}

std::span<const rvt::IncomingPacket> Network::Deliver(HostIndex to, rvt::Time now) {
  Advance(now);
  std::ranges::move(delivered_bytes_, std::back_inserter(spare_bytes_));
  delivered_bytes_.clear();
  delivered_.clear();
  Port& port = *ports_[to];
  while (!port.incoming.empty()) {
    Wire& wire = *std::ranges::min_element(port.incoming, {}, &Wire::next_arrival);
    if (wire.flights.empty() || wire.next_arrival() > now) break;
    Flight& flight = wire.flights.front();
    const rvt::OutgoingPacket packet{delivered_bytes_.emplace_back(std::move(flight.bytes)),
                                     flight.route, flight.tag};
    if (port.IsDown(flight.arrival)) {
      Lose(wire.from, packet, Loss::kPortDown);
    } else if (port.injector.BlocksIncoming(flight.arrival) && !flight.tag.farewell) {
      Lose(wire.from, packet, Loss::kPartition);
    } else {
      for (NetworkListener* listener : listeners_) {
        listener->OnDelivered(wire.from, packet);
      }
      delivered_.push_back({packet.bytes, packet.route});
    }
    wire.flights.pop_front();
  }
  return delivered_;
}

rvt::Time Network::NextArrival(HostIndex to) const {
  rvt::Time next = rvt::kNever;
  for (const Wire& wire : ports_[to]->incoming) next = std::min(next, wire.next_arrival());
  return next;
}

rvt::Time Network::NextRelease() const {
  rvt::Time next = rvt::kNever;
  for (const auto& port : ports_) next = std::min(next, port->injector.NextDeadline());
  return next;
}

rvt::Time Network::NextDeadline() const {
  rvt::Time next = NextRelease();
  for (const auto& port : ports_) next = std::min(next, NextArrival(port->index));
  return next;
}

const Injector& Network::injector(HostIndex host) const { return ports_[host]->injector; }

}  // namespace softrvt::net
