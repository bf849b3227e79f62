#include "sim/run/poster.h"

#include <cstring>
#include <numeric>

#include "sim/model/effects.h"

namespace softrvt::sim {
namespace {

using enum rvt::Operation;

// Far from any index in use, so that it names nothing whatever its tag.
rvt::Key Spoilt(rvt::Key key) { return rvt::Key(rvt::Raw(key) ^ 0x80000080); }

uint64_t BaseOf(const Region& target) { return target.sges.front().address; }

void PrepareBuffer(Node& node, Request& request) {
  static constexpr uint32_t kOneWord[] = {sizeof(uint64_t)};
  const WorkSpec& work = *request.work;
  Region& buffer = request.buffer;
  buffer.owner = request.end;
  if (work.is_local() || work.operation == kAtomicWrite) return;
  buffer.role = work.fetches() ? Region::Role::kLanding : Region::Role::kSource;
  buffer.pattern = request.pattern();
  if (work.is_atomic()) {
    node.memory().Place(buffer, kOneWord, work.skew & ~7U);
  } else {
    node.memory().Place(buffer, work.sizes, work.skew);
  }
  if (!work.inline_data) {
    node.memory().Register(node.engine(), buffer, work.fetches() ? rvt::kLocalWrite : 0,
                           work.mr_per_sge);
  }
  if (work.defect == Defect::kBadLkey) {
    for (rvt::Sge& sge : buffer.sges) sge.lkey = Spoilt(sge.lkey);
  }
}

void Aim(Request& request, rvt::SendRequest& send) {
  const WorkSpec& work = *request.work;
  const End& peer = *request.end->peer;
  send.rkey = request.window ? request.window->key : peer.target.sges.front().lkey;
  send.remote_address = BaseOf(peer.target) + work.offset;
  if (work.defect == Defect::kBadRkey) send.rkey = Spoilt(send.rkey);
  if (work.defect == Defect::kMisaligned) send.remote_address += 4;
  // These two end just past the region and just past 2^64, and keep an atomic's alignment.
  const uint64_t all_but_one = work.is_atomic() ? 0 : request.length - 1;
  if (work.defect == Defect::kPastEnd) {
    send.remote_address = BaseOf(peer.target) + peer.target.length - all_but_one;
  }
  if (work.defect == Defect::kWrappingAddress) {
    send.remote_address =
        work.is_atomic() ? -sizeof(uint64_t) : -std::max<uint64_t>(all_but_one, 1);
  }
  if (work.is_atomic()) send.swap_or_add = request.operand();
  if (work.operation == kCompareSwap) {
    // Two in three expect what the word holds now, and succeed unless it changes meanwhile.
    std::memcpy(&request.compare, &peer.target.bytes[work.offset], sizeof(request.compare));
    send.compare = request.compare += request.id % 3 == 2;
  }
}

rvt::WindowBinding PrepareBinding(Node& node, Request& request) {
  const WorkSpec& work = *request.work;
  const Region& target = request.end->target;
  const rvt::Key allocated = node.engine().AllocateWindow(kPd, rvt::WindowType(work.window_type));
  request.window->key = rvt::Key(rvt::Raw(allocated) ^ 1);
  request.window->allocated = true;
  return {.window = allocated,
          .new_key = request.window->key,
          .region = target.sges.front().lkey,
          .iova = BaseOf(target) + work.offset,
          .length = request.length,
          .access = kRemoteAccess};
}

}  // namespace

void PostRequest(Ledger& ledger, Node& node, rvt::Qp& qp, Request& request) {
  const WorkSpec& work = *request.work;
  const End& end = *request.end;
  PrepareBuffer(node, request);
  // A full queue of unsignaled requests would never free a slot.
  request.signaled = work.signaled || node.engine().FreeSendSlots(qp) == 1;
  rvt::SendRequest send{.wr_id = request.send_wr_id(),
                        .operation = work.operation,
                        .signaled = request.signaled,
                        .solicited = work.solicited,
                        .fenced = work.fenced,
                        .inline_data = work.inline_data,
                        .sges = request.buffer.sges,
                        .immediate = request.immediate().value_or(0),
                        .remote_srq = XrcSrqOf(end.peer->host)};
  const rvt::UdDestination destination{RouteOf(end), end.peer->qpn, kQkey};
  if (end.pair->type == rvt::QpType::kUd) send.destination = &destination;
  rvt::WindowBinding binding;
  if (work.operation == kBindWindow) {
    send.binding = &(binding = PrepareBinding(node, request));
  } else if (work.has_remote_address()) {
    Aim(request, send);
  } else if (request.window) {
    send.invalidate = request.window->key;
  }

  if (!end.in_error && !end.in_sqe) {  // as in a live run, what is flushed anyway does not count
    send.fail_with = node.failures().OnSendRequest(end.host, end.reliable());
    if (send.fail_with != rvt::WcStatus::kSuccess) NoteInjected(request, send.fail_with);
  }
  NotePosted(ledger, request);
  node.memory().SetInline(work.inline_data ? &request.buffer : nullptr);
  node.Expect(node.engine().PostSend(qp, send), "posting a request");
  node.memory().SetInline(nullptr);
}

void PostReceive(Ledger& ledger, Node& node, rvt::Qp* qp, Request& message) {
  End& end = *message.end->peer;
  ReceiveQueue& queue = *end.receive_queue;
  std::vector<uint32_t> sizes = message.work->receive_sizes;
  if (sizes.empty() && !message.work->is_write()) sizes.push_back(message.length);
  if (queue.shared || !end.reliable()) {  // any message may land in it
    const uint64_t room = std::accumulate(sizes.begin(), sizes.end(), uint64_t{0});
    const uint64_t needed =
        queue.largest_message + (end.pair->type == rvt::QpType::kUd ? rvt::kGrhBytes : 0);
    if (sizes.empty()) sizes.push_back(0);
    if (room < needed) sizes.back() += needed - room;
  }
  Region& buffer = message.receive.buffer;
  buffer.role = Region::Role::kReceive;
  buffer.owner = &end;
  node.memory().Place(buffer, sizes, message.work->skew);
  node.memory().Register(node.engine(), buffer, rvt::kLocalWrite, message.work->mr_per_sge);

  NoteReceivePosted(ledger, message);
  const rvt::ReceiveRequest receive{message.receive_wr_id(), buffer.sges};
  node.Expect(queue.shared ? node.engine().PostReceive(node.SrqFor(queue), receive)
                           : node.engine().PostReceive(*qp, receive),
              "posting a receive");
}

}  // namespace softrvt::sim
