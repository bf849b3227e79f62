// Where a request should go, and whether a listener that is missing is worth waiting for. An
// adapter rejects such a request at once, and so do we, unless there is a sign that the listener is
// about to appear. Programs that count on that work on adapters only because those are slow to set
// up a QP.
#include <algorithm>

#include "provider/log.h"
#include "provider/ucma/service.h"

namespace softrvt::provider::ucma {
namespace {

constexpr rvt::Duration kListenerGrace = std::chrono::milliseconds(900);
// `server & client` starts both at once.
constexpr rvt::Duration kStartUpGrace = std::chrono::milliseconds(150);

}  // namespace

std::optional<rvt::cm::Listener> Service::LookUp(const Identifier& id) {
  std::optional<rvt::cm::Listener> found;
  for (const rvt::IpAddress& carrier : id.agent->addressing().CarriersOf(id.destination.ip)) {
    const auto holder = port_space_.Find(id.port_space, id.destination, carrier);
    if (holder && holder->listening) return {{{carrier, holder->home_port}}};
    // qperf tells its client the port that it has bound, and only then listens.
    if (holder && !found) found = {{carrier, holder->home_port}, kListenerGrace};
  }
  return found;
}

rvt::cm::Listener Service::Locate(Identifier& id) {
  const Addressing& addressing = id.agent->addressing();
  const rvt::IpAddress carrier = addressing.CarriersOf(id.destination.ip).back();
  const uint16_t port = addressing.standard_roce()
                            ? rvt::kRocePort
                            : PublicPortOf(id.port_space, id.destination.port);
  // What another machine is up to is not to be seen.
  if (addressing.standard_roce() || !addressing.IsOfThisMachine(carrier)) {
    return {{carrier, port}, kListenerGrace};
  }
  const std::optional<rvt::cm::Listener> found = LookUp(id);
  id.came_early = !found || found->grace.count() > 0;
  if (found) return *found;

  // perftest -R agrees over one connection to make another, for which its server listens anew.
  const bool talks_there = std::ranges::any_of(id.agent->connections(), [&](const auto& entry) {
    const Address& other = entry.second->destination;
    return other.ip == id.destination.ip && other.port == id.destination.port &&
           id.agent->manager().IsEstablished(entry.first);
  });
  const rvt::Duration age = process_.scheduler().Now() - started_;
  return {{carrier, port}, talks_there ? kListenerGrace : kStartUpGrace - age};
}

void Service::Relocate(Identifier& id, rvt::cm::Listener& listener) {
  const std::optional<rvt::cm::Listener> found = id.came_early ? LookUp(id) : std::nullopt;
  if (!found) return;
  listener = {found->endpoint, std::max(listener.grace, found->grace)};
  if (found->grace.count() > 0) return;
  id.came_early = false;
  Explain("rdma_connect came before rdma_listen on port %u; an adapter might have rejected it",
          id.destination.port);
}

}  // namespace softrvt::provider::ucma
