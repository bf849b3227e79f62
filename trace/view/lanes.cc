#include "trace/view/lanes.h"

namespace softrvt::trace {
namespace {

bool IsIncoming(const Event& event) {
  return event.type == EventType::kReceive || event.type == EventType::kDrop;
}

std::string_view LocalEndpoint(const Event& event) {
  return IsIncoming(event) ? event.to : event.from;
}

}  // namespace

Lanes::Lanes(const Trace& trace) {
  for (const Event& event : trace.events) {
    seniority_.try_emplace({event.host, event.qp}, seniority_.size());
    if (!event.from.empty()) host_of_endpoint_.emplace(LocalEndpoint(event), event.host);
  }
  for (const Event& event : trace.events) {
    if (!event.from.empty() && !IsIncoming(event)) SplitSelfTalk(event);
  }
  const auto add = [&](const Key& key, bool traced) {
    if (!indices_.emplace(key, lanes_.size()).second) return;
    const char* suffix = !traced ? " (not traced)" : key.second ? " (other end)" : "";
    lanes_.push_back({std::string(key.first) + suffix, traced});
  };
  for (const Event& event : trace.events) {
    add({event.host, false}, true);
    add(KeyOf(event), true);
  }
  for (const Event& event : trace.events) {
    if (event.type == EventType::kSend || IsIncoming(event)) {
      add(KeyOfPeer(event), host_of_endpoint_.contains(IsIncoming(event) ? event.from : event.to));
    }
  }
}

void Lanes::SplitSelfTalk(const Event& outgoing) {
  const auto peer = host_of_endpoint_.find(outgoing.to);
  if (peer == host_of_endpoint_.end() || peer->second != outgoing.host) return;
  const Qp source(outgoing.host, outgoing.qp), destination(outgoing.host, outgoing.to_qp);
  // Of two QPs, the older stands on the near side.
  const bool younger = seniority_[source] > seniority_[destination];
  far_.emplace(source, far_.contains(destination) ? !IsFar(destination) : younger);
  far_.emplace(destination, !IsFar(source));
}

bool Lanes::IsFar(const Qp& qp) const {
  const auto found = far_.find(qp);
  return found != far_.end() && found->second;
}

Lanes::Key Lanes::KeyOf(const Event& event) const {
  return {event.host, IsFar({event.host, event.qp})};
}

Lanes::Key Lanes::KeyOfPeer(const Event& packet) const {
  const std::string_view endpoint = IsIncoming(packet) ? packet.from : packet.to;
  const auto host = host_of_endpoint_.find(endpoint);
  if (host == host_of_endpoint_.end()) return {endpoint.substr(0, endpoint.rfind(':')), false};
  return {host->second, !IsIncoming(packet) && IsFar({host->second, packet.to_qp})};
}

size_t Lanes::Of(const Event& event) const { return indices_.at(KeyOf(event)); }

size_t Lanes::OfPeer(const Event& packet) const { return indices_.at(KeyOfPeer(packet)); }

}  // namespace softrvt::trace
