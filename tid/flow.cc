#include "tid/flow.h"

namespace softrvt::tid {

// The first generation is random, so that packets of an earlier connection match nothing.
Flow::Flow(Peer& peer)
    : peer_(peer),
      generation_(peer.qp.env.host.Random() % 0xfffff),
      waiter_([this] { peer_.qp.Wake(); }) {}

// TID-26. A whole generation is too long a turn when a thousand QPs wait for 32 flows.
bool Flow::NeedsSyncPoint(uint32_t packets) const {
  const uint32_t turn_bytes = peer_.config().max_write * peer_.local_segment_bytes();
  return next_sequence_ + packets > peer_.config().flow_packets ||
         (peer_.resources.flows.has_waiters() && next_sequence_ * peer_.mtu() >= turn_bytes);
}

Flow::Shortage Flow::Map(rvt::Psn psn, uint64_t source, uint32_t offset, uint32_t length) {
  Resources& resources = peer_.resources;
  const uint32_t packets = rvt::PacketsFor(length, peer_.mtu());
  if (NeedsSyncPoint(packets)) {
    if (!segments_.empty()) return Shortage::kSyncPoint;
    peer_.qp.Note(rvt::Mark::kTidSyncPoint);
    Release();
  }
  if (!lease_) {
    lease_ = resources.flows.Take(waiter_, 1);
    if (!lease_) return Shortage::kFlow;
    index_ = resources.flows.Draw(lease_, 0);
  }
  rvt::Lease entries =
      resources.entries.Take(waiter_, rvt::PacketsFor(length, peer_.entry_bytes()));
  if (!entries) return Shortage::kEntries;

  Mapping& segment = segments_.Push({{.psn = psn,
                                      .offset = offset,
                                      .length = length,
                                      .packets = packets,
                                      .first = FlowPsn(generation_, next_sequence_),
                                      .flow_qp = flow_qp()},
                                     std::move(entries)});
  segment.source = source;
  for (uint32_t mapped = 0; mapped < length; mapped += peer_.entry_bytes()) {
    const uint32_t bytes = std::min(peer_.entry_bytes(), length - mapped);
    segment.entries.Add(resources.entries.Draw(segment.entry_lease, segment.entries.size()),
                        bytes / peer_.config().page_bytes);
  }
  SOFTRVT_INVARIANT(segment.fits_its_generation());
  next_sequence_ += packets;
  return Shortage::kNone;
}

Flow::Arrival Flow::Check(const Packet& data) const {
  if (segments_.empty()) return Arrival::kUnknown;
  const FlowPsn psn(data.header.psn);
  if (psn.generation() != generation_) return Arrival::kOtherGeneration;
  if (data.header.destination != flow_qp()) return Arrival::kUnknown;
  if (psn != expected())
    return psn.sequence() < expected().sequence() ? Arrival::kBehind : Arrival::kAhead;

  const Mapping& segment = segments_.front();
  const Placement place =
      segment.entries.PlacementOf(segment.received * peer_.mtu(), peer_.config().page_bytes);
  if (data.header.placement != place) return Arrival::kUnknown;
  const bool fits = data.payload.size() == segment.BytesOf(segment.received, peer_.mtu());
  return fits ? Arrival::kExpected : Arrival::kWrongSize;
}

void Flow::OnProgress() {
  peer_.resources.flows.OnProgress();
  peer_.resources.entries.OnProgress();
}

void Flow::UnmapOldest() {
  const Mapping& segment = segments_.front();
  for (size_t i = segment.entries.size(); i > 0; --i) {
    peer_.resources.entries.PutBack(segment.entry_lease, segment.entries.TidAt(i - 1));
  }
  segments_.PopFront();
}

void Flow::Release() {
  if (!lease_) return;
  SOFTRVT_INVARIANT(segments_.empty());
  peer_.resources.flows.PutBack(lease_, index_);
  lease_ = {};
  generation_ = generation_.Next();
  next_sequence_ = 0;
}

void Flow::Resync(Generation generation) {
  generation_ = generation;
  FlowPsn next(generation, 0);
  for (auto i = segments_.first(); i != segments_.limit(); ++i) {
    next = segments_[i].Renumber(segments_[i].received, next);
  }
  next_sequence_ = next.sequence();
}

void Flow::Clear() {
  waiter_.Cancel();
  while (!segments_.empty()) UnmapOldest();
  Release();
}

}  // namespace softrvt::tid
