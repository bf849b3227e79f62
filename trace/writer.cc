#include "trace/writer.h"

#include <arpa/inet.h>

#include <charconv>

#include "rvt/wire/icrc.h"
#include "trace/format.h"
#include "trace/merge.h"
#include "trace/packet_fields.h"

namespace softrvt::trace {
namespace {

using rvt::Raw;

constexpr std::string_view kLineStart = "{\"t\":";

std::string ToText(const rvt::Endpoint& endpoint) {
  const bool v4 = endpoint.ip.is_v4();
  char ip[INET6_ADDRSTRLEN];
  inet_ntop(v4 ? AF_INET : AF_INET6, &endpoint.ip.bytes[v4 ? 12 : 0], ip, sizeof ip);
  return (v4 ? ip : "[" + std::string(ip) + "]") + ":" + std::to_string(endpoint.port);
}

// The engine's messages give addresses and PSNs in hexadecimal.
std::string WithoutHexadecimal(std::string text) {
  for (size_t at = 0; (at = text.find("0x", at)) != text.npos;) {
    at += 2;
    text.replace(at, text.find_first_not_of("0123456789abcdef", at) - at, "...");
  }
  return text;
}

std::optional<TimedRecord> FirstLine(std::string_view rest) {
  if (!rest.starts_with(kLineStart)) return std::nullopt;
  const size_t end = rest.find('\n');
  if (end == rest.npos) return std::nullopt;
  TimedRecord record{.bytes = rest.substr(0, end + 1)};
  if (record.bytes.find('\0') != rest.npos) return std::nullopt;
  std::from_chars(&rest[kLineStart.size()], &rest[end], record.time);
  return record;
}

}  // namespace

void WriteTraceHeader(Sink& sink) {
  sink.Append(JsonObject().Text("format", kFormatName).Number("version", kFormatVersion).ToString(),
              "\n");
}

void MergeTraces(const std::vector<std::string_view>& traces, Sink& merged) {
  std::vector<std::string_view> parts;
  for (const std::string_view trace : traces) parts.push_back(trace.substr(trace.find('\n') + 1));
  WriteTraceHeader(merged);
  MergeByTime(parts, FirstLine, [&](std::string_view line) { merged.Append(line, {}); });
}

Writer::Writer(Sink& sink, Clock clock, std::string host, Detail detail)
    : sink_(sink), clock_(std::move(clock)), host_(std::move(host)), detail_(detail) {}

JsonObject& Writer::Begin(std::string_view event, rvt::Qpn qpn, rvt::WorkId work) {
  line_.Clear();
  line_.Number("t", clock_().count()).Text("host", host_).Text("event", event);
  if (qpn != rvt::Qpn{}) line_.Number("qp", Raw(qpn));
  if (work.cq_id != 0) line_.Number("cq.id", work.cq_id).Number("cid", work.cid);
  return line_;
}

void Writer::End() { sink_.Append("{", std::string(line_.members()) + "}\n"); }

JsonObject Writer::Place(rvt::Key key, uint64_t address, uint64_t length, bool local) const {
  JsonObject place;
  place.Number("key", Raw(key));
  if (full()) place.Number("address", address);
  if (const auto found = regions_.find(key); found != regions_.end() && (local || !full())) {
    const Region& region = found->second;
    place.Number("mr", Raw(region.mr));
    if (address - region.iova <= region.length) place.Number("offset", address - region.iova);
  }
  return place.Number("length", length);
}

void Writer::AddPacket(const PacketFields& fields, rvt::Qpn sender, bool incoming) {
  line_.Number("to_qp", Raw(fields.destination)).Text("opcode", fields.opcode);
  if (fields.cm_message) line_.Text("cm", fields.cm_message);
  if (fields.psn && full()) line_.Number("psn", *fields.psn);
  if (fields.psn && !full()) {
    const auto requester = connections_.find(fields.response ? fields.destination : sender);
    if (requester != connections_.end()) {
      line_.Number("psn", (*fields.psn - requester->second.first_psn) & rvt::kMask24);
    }
  }
  if (fields.flow_psn) {
    line_.Number("generation", fields.flow_psn->generation().value());
    line_.Number("sequence", fields.flow_psn->sequence());
  }
  if (fields.aeth) line_.Number("syndrome", fields.aeth->syndrome).Number("msn", fields.aeth->msn);
  if (const auto& target = fields.target) {
    line_.Object("remote", Place(target->rkey, target->address, target->length, incoming));
  }
  line_.Number("bytes", fields.payload_bytes);
  line_.Flag("response", fields.response).Flag("ack_request", fields.ack_request);
}

JsonObject& Writer::BeginOutgoing(std::string_view event, const rvt::OutgoingPacket& packet) {
  Begin(event, packet.tag.qpn, packet.tag.work).Text("kind", Name(packet.tag.kind));
  line_.Text("from", ToText(packet.route.source)).Text("to", ToText(packet.route.destination));
  if (const auto fields = FieldsOf(packet.bytes)) AddPacket(*fields, packet.tag.qpn, false);
  return line_;
}

JsonObject& Writer::BeginIncoming(std::string_view event, const rvt::IncomingPacket& packet) {
  // What a flipped bit makes of a PSN or an address depends on what it was.
  const bool readable = full() || rvt::IcrcMatches(packet.route, packet.bytes);
  const auto fields = readable ? FieldsOf(packet.bytes) : std::nullopt;
  Begin(event, fields ? fields->destination : rvt::Qpn{});
  line_.Text("from", ToText(packet.route.source)).Text("to", ToText(packet.route.destination));
  if (fields) {
    const auto receiver = connections_.find(fields->destination);
    const bool connected = fields->source == rvt::Qpn{} && receiver != connections_.end();
    AddPacket(*fields, connected ? receiver->second.peer : fields->source, true);
  }
  return line_;
}

void Writer::OnPacketSent(const rvt::OutgoingPacket& packet) {
  const rvt::PacketTag& tag = packet.tag;
  BeginOutgoing("send", packet);
  if (tag.offset != 0) line_.Number("offset", tag.offset);
  line_.Flag("retransmit", tag.retransmission).Flag("farewell", tag.farewell);
  End();
}

void Writer::OnFault(const rvt::OutgoingPacket& packet, const net::Fault& fault) {
  if (fault.action == net::Action::kPass) return;
  BeginOutgoing("fault", packet).Text("action", Name(fault.action));
  if (fault.duration.count() != 0) line_.Number("duration", fault.duration.count());
  if (fault.rule >= 0) line_.Number("rule", fault.rule + 1);
  End();
}

void Writer::OnLost(const rvt::OutgoingPacket& packet, std::string_view why) {
  BeginOutgoing("fault", packet).Text("action", Name(net::Action::kDrop)).Text("cause", why);
  End();
}

void Writer::OnFailure(const net::Failure& failure, bool ends) {
  Begin("failure").Text("kind", Name(failure.kind));
  line_.Text("text", (ends ? "end of " : "") + FormatFailure(failure));
  End();
}

void Writer::OnPacketReceived(const rvt::IncomingPacket& packet) {
  BeginIncoming("receive", packet);
  End();
}

void Writer::OnPacketDropped(const rvt::IncomingPacket& packet, rvt::DropCause cause) {
  BeginIncoming("drop", packet).Text("cause", Name(cause));
  End();
}

void Writer::OnPosted(const rvt::Posted& posted) {
  Begin("post", posted.qpn, posted.id).Text("op", Name(posted.operation));
  if (full()) line_.Number("wr_id", posted.wr_id);
  const bool inline_data = posted.send && posted.send->inline_data;
  uint64_t length = 0;
  std::string sges;
  for (const rvt::Sge& sge : posted.sges) {
    length += sge.length;
    sges += (sges.empty() ? "" : ",") + Place(sge.lkey, sge.address, sge.length, true).ToString();
  }
  line_.Number("bytes", length).Flag("unsignaled", !posted.signaled).Flag("inline", inline_data);
  if (!inline_data) line_.Json("sges", "[" + sges + "]");
  using enum rvt::Operation;
  if (posted.send && posted.operation >= kWrite && posted.operation <= kAtomicWrite) {
    line_.Object("remote", Place(posted.send->rkey, posted.send->remote_address, length, false));
  }
  End();
}

void Writer::OnRetired(const rvt::Completion& completion) {
  Begin("complete", completion.qpn, completion.id).Text("op", Name(completion.operation));
  if (full()) line_.Number("wr_id", completion.wr_id);
  line_.Text("status", Name(completion.status)).Number("bytes", completion.length);
  End();
}

void Writer::OnDiscarded(rvt::Qpn qpn, rvt::WorkId work) {
  Begin("discard", qpn, work);
  End();
}

void Writer::OnPolled(const rvt::Completion& completion) {
  Begin("poll", completion.qpn, completion.id);
  End();
}

void Writer::OnQpCreated(const rvt::QpInit& init) {
  connections_[init.qpn] = {};
  Begin("qp-create", init.qpn).Text("type", Name(init.type));
  End();
}

void Writer::OnQpState(rvt::Qpn qpn, rvt::QpState before, const rvt::QpAttributes& after) {
  using enum rvt::QpState;
  Begin("qp-state", qpn).Text("before", Name(before)).Text("state", Name(after.state));
  if (before == kInit && after.state == kRtr && after.destination_qpn != rvt::Qpn{}) {
    connections_[qpn].peer = after.destination_qpn;
    line_.Text("from", ToText(after.route.source)).Text("to", ToText(after.route.destination));
    line_.Number("to_qp", Raw(after.destination_qpn)).Number("mtu", after.mtu);
    if (full()) line_.Number("rq_psn", after.rq_psn);
  } else if (before == kRtr && after.state == kRts) {
    connections_[qpn].first_psn = after.sq_psn;
    line_.Number("timeout", after.timeout).Number("retry_cnt", after.retry_count);
    line_.Number("rnr_retry", after.rnr_retry);
    if (full()) line_.Number("sq_psn", after.sq_psn);
  }
  End();
}

void Writer::OnQpDestroyed(rvt::Qpn qpn) {
  connections_.erase(qpn);
  Begin("qp-destroy", qpn);
  End();
}

void Writer::OnRegistered(rvt::MrId mr, rvt::Key key, const rvt::MrAttributes& attributes) {
  regions_[key] = {mr, attributes.iova, attributes.length};
  Begin("mr-register").Number("mr", Raw(mr)).Number("key", Raw(key));
  if (full()) line_.Number("address", attributes.iova);
  line_.Number("bytes", attributes.length).Number("access", attributes.access);
  End();
}

void Writer::OnDeregistered(rvt::MrId mr, rvt::Key key) {
  regions_.erase(key);
  Begin("mr-deregister").Number("mr", Raw(mr)).Number("key", Raw(key));
  End();
}

void Writer::OnKeyInvalidated(rvt::Key key, rvt::Qpn by) {
  Begin("key-invalidate", by).Number("key", Raw(key));
  End();
}

void Writer::OnReference(const rvt::ReferenceChange& change) {
  Begin(change.taken ? "mr-get" : "mr-put", change.qpn, change.work).Number("mr", Raw(change.mr));
  line_.Number("reference", change.serial).Text("holder", Name(change.holder));
  End();
}

void Writer::OnMark(rvt::Qpn qpn, rvt::Mark mark) {
  // Where the PSN wraps depends on the first one.
  if (mark == rvt::Mark::kPsnWrapped && !full()) return;
  Begin("mark", qpn).Text("mark", Name(mark));
  End();
}

void Writer::OnTimerExpired(rvt::Qpn qpn, rvt::TimerKind timer) {
  Begin("timer", qpn).Text("timer", Name(timer));
  End();
}

void Writer::OnProblem(const rvt::Problem& problem) {
  const std::string text(problem.text);
  Begin("problem", problem.qpn, problem.work)
      .Text("text", full() ? text : WithoutHexadecimal(text));
  End();
}

void Writer::Note(std::string_view text) {
  Begin("problem").Text("text", text);
  End();
}

}  // namespace softrvt::trace
