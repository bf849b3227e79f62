#include "conformance/runner/application.h"

#include <infiniband/verbs.h>

#include "conformance/runner/names.h"
#include "conformance/target/memory.h"

namespace softrvt::conformance {
namespace {

constexpr uint64_t kRemoteRights =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint64_t kAllRights = IBV_ACCESS_LOCAL_WRITE | kRemoteRights;
constexpr uint64_t kDefaultRegionBytes = 16 << 10;

// The timeout, 17 s, keeps retransmissions out of the cases that are not about them.
const Variables kDefaultAttributes = {{"mtu", 256},
                                      {"timeout", 22},
                                      {"retry_cnt", 6},
                                      {"rnr_retry", 6},
                                      {"min_rnr_timer", 12},
                                      {"max_rd_atomic", 8},
                                      {"max_dest_rd_atomic", 16},
                                      {"notify", 0},
                                      {"access", kRemoteRights}};

Variables Overridden(Variables defaults, Arguments& arguments) {
  for (auto& [name, value] : defaults) value = arguments.Get(name, value);
  return defaults;
}

void ExpectName(const char* field, const Variables& names, uint64_t expected, uint64_t actual) {
  if (expected == actual) return;
  throw Mismatch(std::string(field) + ": expected " + NameOf(names, expected) + ", actual " +
                 NameOf(names, actual));
}

// Every other argument of the statement names a field of the result.
void ExpectRest(const Message& result, const std::set<std::string>& fields, Arguments& arguments) {
  for (const auto& [name, value] : arguments.Rest()) {
    if (!fields.contains(name)) throw ScriptError("`" + name + "=` has no meaning here");
    ExpectEqual(name, value, result.Has(name) ? result[name] : kNone);
  }
}

}  // namespace

Application::Application(Scene& scene, uint64_t first_peer_qpn, uint64_t first_psn)
    : scene_(scene), next_peer_qpn_(first_peer_qpn), first_psn_(first_psn) {}

bool Application::Execute(Arguments& arguments) {
  using Handlers = std::map<std::string, void (Application::*)(Arguments&)>;
  static const Handlers kActions = {{"region", &Application::Register},
                                    {"deregister", &Application::Deregister},
                                    {"window", &Application::AllocateWindow},
                                    {"xrc-srq", &Application::CreateXrcSrq},
                                    {"connect", &Application::Connect},
                                    {"modify", &Application::Modify},
                                    {"destroy", &Application::Destroy},
                                    {"post", &Application::Post},
                                    {"recv", &Application::PostReceive},
                                    {"arm", &Application::Arm},
                                    {"fill", &Application::Fill},
                                    {"store", &Application::Store}};
  static const Handlers kChecks = {{"send-cq", &Application::ExpectCompletion},
                                   {"recv-cq", &Application::ExpectCompletion},
                                   {"event", &Application::ExpectEvent},
                                   {"state", &Application::ExpectState},
                                   {"notified", &Application::ExpectNotifications},
                                   {"holds", &Application::ExpectBytes},
                                   {"untouched", &Application::ExpectBytes},
                                   {"word", &Application::ExpectWord},
                                   {"usage", &Application::ExpectUsage}};
  const Statement& statement = arguments.statement();
  if (kActions.contains(statement.command)) {
    scene_.Record(scene_.target.Now(), statement.text);
    scene_.MarkEvent(scene_.target.Now());
    (this->*kActions.at(statement.command))(arguments);
  } else if (kChecks.contains(statement.command)) {
    (this->*kChecks.at(statement.command))(arguments);
  } else {
    return false;
  }
  return true;
}

Message Application::Call(const Message& call, uint64_t expected_error) {
  const Message result = scene_.target.Call(call);
  if (result["errno"] == EFAULT) throw ScriptError("those bytes are not within a region");
  if (result["errno"] == EOPNOTSUPP) throw Unsupported("the device refuses `" + call.name() + "`");
  ExpectName("errno", kErrors, expected_error, result["errno"]);
  return result;
}

void Application::AddRegion(const std::string& name, uint64_t length, uint64_t access,
                            uint64_t pd) {
  const Message result =
      Call(Message("register", {{"len", length}, {"access", access}, {"pd", pd}}));
  scene_.regions[name] = {result["address"], result["lkey"], result["rkey"]};
  for (const char* field : {"address", "lkey", "rkey"}) {
    scene_.variables[name + "." + field] = result[field];
  }
}

void Application::Register(Arguments& arguments) {
  AddRegion(arguments.Word(), arguments.Get("len", kDefaultRegionBytes),
            arguments.Get("access", kAllRights), arguments.Get("other_pd", 0) != 0);
}

void Application::Deregister(Arguments& arguments) {
  Call(Message("deregister", {{"lkey", scene_.RegionFor(arguments).lkey}}),
       arguments.Get("errno", 0));
}

// The variable gets a key with a new tag, for binding the window.
void Application::AllocateWindow(Arguments& arguments) {
  scene_.variables[arguments.Word()] = ibv_inc_rkey(Call(Message("window"))["rkey"]);
}

// The variable gets its number.
void Application::CreateXrcSrq(Arguments& arguments) {
  const Message created =
      Call(Message("xrc-srq", {{"pd", arguments.Get("other_pd", 0) != 0},
                               {"domain", arguments.Get("other_domain", 0) != 0}}));
  scene_.xrc_srqs.push_back(scene_.variables[arguments.Word()] = created["srqn"]);
}

// A call is for the statement's XRC SRQ, or else for its QP.
void Application::Address(Message& call, Arguments& arguments) {
  if (const auto srqn = arguments.Find("srqn")) return call.Set("srqn", {*srqn});
  call.Set("qpn", {scene_.ConnectionFor(arguments).qpn});
}

void Application::Connect(Arguments& arguments) {
  if (!scene_.regions.contains("m")) AddRegion("m", kDefaultRegionBytes, kAllRights, 0);
  const Variables capacities = {{"send_wr", 32}, {"recv_wr", 32}, {"sge", 3},      {"inline", 32},
                                {"cqe", 128},    {"srq", 0},      {"xrc_send", 0}, {"xrc_recv", 0}};
  const Message created = Call(Message("create", Overridden(capacities, arguments)));
  scene_.variables["max_send_wr"] = created["send_wr"];
  scene_.variables["cqe"] = created["cqe"];

  Variables attributes = kDefaultAttributes;
  attributes.insert(
      {{"peer_qpn", next_peer_qpn_++}, {"sq_psn", first_psn_}, {"rq_psn", first_psn_ - 1}});
  attributes = Overridden(attributes, arguments);
  if (attributes["mtu"] == 0) throw ScriptError("an MTU of 0");
  const std::string name = arguments.Text("qp").value_or("a");
  if (auto earlier = scene_.connections.extract(name)) {  // it lives on, out of the script's reach
    earlier.key() += "#" + std::to_string(earlier.mapped().qpn);
    scene_.connections.insert(std::move(earlier));
  }
  Connection& connection = scene_.connections[name];
  connection = {created["qpn"], attributes, attributes["sq_psn"], attributes["rq_psn"]};
  const uint64_t goal = ValueOf(kStates, arguments.Text("until").value_or("RTS"));
  for (uint64_t state = IBV_QPS_INIT; state <= goal; ++state) MoveTo(connection, state, 0);
}

void Application::MoveTo(Connection& connection, uint64_t state, uint64_t expected_error) {
  Message call("modify", connection.attributes);
  call.Set("qpn", {connection.qpn});
  call.Set("state", {state});
  Call(call, expected_error);
  scene_.variables["T"] = uint64_t{4096} << (connection.attributes["timeout"] & 31);
}

void Application::Modify(Arguments& arguments) {
  Connection& connection = scene_.ConnectionFor(arguments);
  Connection changed = connection;
  changed.attributes = Overridden(connection.attributes, arguments);
  const uint64_t error = arguments.Get("errno", 0);
  MoveTo(changed, ValueOf(kStates, arguments.Word()), error);
  if (error) return;
  connection = changed;
}

void Application::Destroy(Arguments& arguments) {
  Message call("destroy");
  Address(call, arguments);
  Call(call);
}

void Application::Post(Arguments& arguments) {
  const uint64_t flags = arguments.Get("signaled", 1) * IBV_SEND_SIGNALED |
                         arguments.Get("solicited", 0) * IBV_SEND_SOLICITED |
                         arguments.Get("fence", 0) * IBV_SEND_FENCE |
                         arguments.Get("inline", 0) * IBV_SEND_INLINE;
  Variables fields = Overridden({{"rkey", kPeerRkey},
                                 {"imm", 0},
                                 {"compare", 0},
                                 {"invalidate", 0},
                                 {"access", kRemoteRights}},
                                arguments);
  fields.insert({{"opcode", ValueOf(kOpcodes, arguments.Word())},
                 {"flags", flags},
                 {"remote_srqn", arguments.Get("remote_srqn", 0)},
                 {"va", kPeerAddress + arguments.Get("va", 0)},
                 {"swap", arguments.Get("swap", arguments.Get("add", 0))}});
  const bool atomic = arguments.Word() == "COMPARE_SWAP" || arguments.Word() == "FETCH_ADD";
  std::vector<uint64_t> lengths = {atomic ? 8U : 16U};
  if (arguments.Word() == "LOCAL_INV") lengths.clear();
  Message call("post", fields);
  call.Set("len", arguments.List("len", lengths));
  Submit(call, false, arguments);
}

void Application::PostReceive(Arguments& arguments) {
  Message call("recv");
  call.Set("len", arguments.List("len", {1024}));
  Submit(call, true, arguments);
}

void Application::Submit(Message call, bool receive, Arguments& arguments) {
  Connection& connection = scene_.ConnectionFor(arguments);
  const Region& region = scene_.RegionFor(arguments);
  const size_t sges = call.List("len").size();
  std::vector<uint64_t> addresses = arguments.List("at", std::vector<uint64_t>(sges));
  if (addresses.size() != sges) throw ScriptError("give one `at` for each `len`");
  for (uint64_t& address : addresses) address += region.address;
  const uint64_t id = arguments.Get("id", connection.last_posted[receive] + 1);
  call.Set("address", addresses);
  call.Set("lkey", {arguments.Get("lkey", region.lkey)});
  Address(call, arguments);
  call.Set("id", {id});
  if (Call(call, arguments.Get("errno", 0))["errno"] == 0) connection.last_posted[receive] = id;
}

void Application::Arm(Arguments& arguments) {
  Call(Message("arm", {{"qpn", scene_.ConnectionFor(arguments).qpn},
                       {"solicited", arguments.Get("solicited", 0)}}));
}

uint64_t Application::AddressFor(Arguments& arguments) {
  return scene_.RegionFor(arguments).address + arguments.Get("at", 0);
}

void Application::Fill(Arguments& arguments) {
  Call(Message("fill", {{"address", AddressFor(arguments)},
                        {"len", arguments.Require("len")},
                        {"from", arguments.Require("from")}}));
}

void Application::Store(Arguments& arguments) {
  Call(Message("store",
               {{"address", AddressFor(arguments)}, {"value", arguments.Require("value")}}));
}

std::optional<Message> Application::Poll(const Message& call, bool wanted, Arguments& arguments) {
  std::optional<Message> answer;
  const auto ask = [&] {
    const Message result = scene_.target.Call(call);
    if (result["errno"] != EAGAIN) answer = result;
    return answer.has_value();
  };
  if (wanted) {
    scene_.Await(arguments,
                 [&] { return ask() ? std::optional(scene_.target.Now()) : std::nullopt; });
  } else {
    scene_.Pause(arguments, ask);
  }
  if (answer) ExpectName("errno", kErrors, 0, (*answer)["errno"]);
  return answer;
}

void Application::ExpectCompletion(Arguments& arguments) {
  Connection& connection = scene_.ConnectionFor(arguments);
  const std::string& queue = arguments.statement().command;
  const bool receive = queue == "recv-cq";
  const uint64_t status = ValueOf(kStatuses, arguments.Word());
  Message call("poll", {{"recv", receive}});
  Address(call, arguments);
  const auto found = Poll(call, status != kNone, arguments);
  if (!found) return ExpectName("completion", kStatuses, status, kNone);

  const Message& completion = *found;
  scene_.Record(scene_.target.Now(), queue + " " + NameOf(kStatuses, completion["status"]) +
                                         " id=" + FormatNumber(completion["id"]));
  ExpectName("completion", kStatuses, status, completion["status"]);
  ExpectEqual("id", arguments.Get("id", connection.last_completed[receive] + 1), completion["id"]);
  connection.last_completed[receive] = completion["id"];
  ExpectRest(completion, {"opcode", "len", "imm", "invalidated"}, arguments);
}

void Application::ExpectNoCompletions() {
  for (const uint64_t srqn : scene_.xrc_srqs) {
    const Message result = scene_.target.Call(Message("poll", {{"srqn", srqn}}));
    if (result["errno"] == 0) ExpectName("receive completion", kStatuses, kNone, result["status"]);
  }
  for (const auto& [name, connection] : scene_.connections) {
    for (const bool receive : {false, true}) {
      const Message result =
          scene_.target.Call(Message("poll", {{"qpn", connection.qpn}, {"recv", receive}}));
      if (result["errno"] != 0) continue;
      ExpectName(receive ? "receive completion" : "send completion", kStatuses, kNone,
                 result["status"]);
    }
  }
}

void Application::ExpectEvent(Arguments& arguments) {
  const uint64_t type = ValueOf(kEvents, arguments.Word());
  const auto found = Poll(Message("event"), type != kNone, arguments);
  if (found) scene_.Record(scene_.target.Now(), "event " + NameOf(kEvents, (*found)["type"]));
  ExpectName("event", kEvents, type, found ? (*found)["type"] : kNone);
}

void Application::ExpectState(Arguments& arguments) {
  const uint64_t state = ValueOf(kStates, arguments.Word());
  const Message query("query", {{"qpn", scene_.ConnectionFor(arguments).qpn}});
  Message result;
  scene_.Await(arguments, [&] {
    result = Call(query);
    return result["state"] == state ? std::optional(scene_.target.Now()) : std::nullopt;
  });
  ExpectName("state", kStates, state, result["state"]);
  ExpectRest(result, {"draining"}, arguments);
}

void Application::ExpectNotifications(Arguments& arguments) {
  scene_.Settle([] { return false; });
  ExpectEqual("count", arguments.Require("count"), Call(Message("notified"))["count"]);
}

void Application::ExpectBytes(Arguments& arguments) {
  const uint64_t at = arguments.Get("at", 0);
  const bool untouched = arguments.statement().command == "untouched";
  const uint64_t from = untouched ? at : kPeerStream + arguments.Get("from", 0);
  const Message result = Call(Message(
      "compare",
      {{"address", AddressFor(arguments)}, {"len", arguments.Require("len")}, {"from", from}}));
  if (!result.Has("at")) return;
  uint8_t expected = 0;
  FillFromStream(from + result["at"], {&expected, 1});
  throw Mismatch("byte " + FormatNumber(at + result["at"]) + " of the region: expected " +
                 FormatNumber(expected) + ", actual " + FormatNumber(result["found"]));
}

void Application::ExpectWord(Arguments& arguments) {
  ExpectEqual("value", arguments.Require("value"),
              Call(Message("load", {{"address", AddressFor(arguments)}}))["value"]);
}

void Application::ExpectUsage(Arguments& arguments) {
  if (!scene_.target.exact()) throw Unsupported("verbs do not show what a device holds");
  ExpectRest(Call(Message("usage")), {"references", "entries", "flows", "waiting", "budget"},
             arguments);
}

}  // namespace softrvt::conformance
