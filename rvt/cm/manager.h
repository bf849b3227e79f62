// The InfiniBand connection manager: a state machine with no I/O or clock of its own.
//
//        active side                        passive side
//   Connect()             -- REQ -->    Admit(), kRequest
//   kReply                <-- REP --    QP to RTS, Accept()
//   QP to RTS, Confirm()  -- RTU -->    kEstablished
//   Disconnect()          -- DREQ ->    kDisconnected
//   kDisconnected         <- DREP --    Disconnect()
//
// It never touches a QP; Configure() says what to set. Its driver calls RunTimers() once the
// engine's time reaches NextDeadline(), and Destroy() for every Id that it was given.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "rvt/cm/mad.h"
#include "rvt/engine.h"

namespace softrvt::rvt::cm {

struct Config {
  // The source of every message. A listener's port is needed only to receive requests.
  Endpoint home;
  uint64_t guid = 0;
  bool standard_roce = false;  // a peer's source port means nothing

  // A message is repeated at intervals that double from the first to the longest.
  Duration first_timeout = std::chrono::milliseconds(64);
  Duration longest_timeout = std::chrono::seconds(4);
  Duration patience = std::chrono::seconds(69);  // Linux's 16 attempts of 4.3 s
  bool never_give_up = false;
  Duration time_wait = std::chrono::milliseconds(512);
  // A killed process sends no DREQ, so peers are probed to draw an OnUnreachable(). 0: never.
  Duration probe_interval{0};
  // The owner calls OnProcessGone(), and probes go out only for `patience` after that.
  bool hears_of_deaths = false;

  size_t max_half_open = 4096;   // requests admitted and not yet established or ended
  size_t max_remembered = 1024;  // ended requests whose duplicates are still recognised
};

enum class EventKind : uint8_t {
  kRequest,      // with a Request. Answer with Accept() or Reject().
  kReply,        // with a Reply. Answer with Confirm() or Reject().
  kEstablished,  // on the passive side only
  kRejected,     // with a Rejection. It can follow Confirm(), if the peer gave up first.
  kTimedOut,     // no answer to Connect(), Accept() or Resolve()
  kDisconnected,
  kDisconnectTimedOut,
  kTimeWaitOver,  // after a disconnection: the QP may be used again
  kLookup,        // with a Lookup. Answer with Answer().
  kLookupReply,   // with a LookupReply
};

struct Event {
  EventKind kind;
  Id id{};
  Endpoint peer;
  Message::Body body;
};

enum class Admission : uint8_t {
  kAdmit,
  kNoListener,  // the request is rejected
  kBusy,        // it is dropped, and its sender will repeat it
};

struct Listener {
  Endpoint endpoint;
  Duration grace{0};  // if there is none, the request is repeated this long before that is reported
};

class Client {
 public:
  virtual ~Client() = default;
  // Decides on a new Request or Lookup. Must not call the manager.
  virtual Admission Admit(uint64_t service_id, Bytes private_data) = 0;
  virtual void OnEvent(const Event& event) = 0;  // may call the manager
  // A request is about to be repeated, and may go elsewhere. Must not call the manager.
  virtual void Relocate(Id, Listener&) {}
  virtual uint64_t Random() = 0;
};

class Manager final : public ManagementAgent {
 public:
  // Becomes the engine's management agent. `engine` and `client` outlive it.
  Manager(const Config& config, Engine& engine, Client& client);
  Manager(const Manager&) = delete;
  ~Manager() override;

  // The manager fills in the GUID and starting PSN of a QpOffer. kInvalid means that the
  // connection is not, or no longer, in a state for the call.
  Id Connect(const Endpoint& listener, Request request, Duration grace = {});
  Status Accept(Id id, Reply reply);
  Status Confirm(Id id);
  Status Reject(Id id, Rejection rejection);
  Status NoteEstablished(Id id);  // data has arrived ahead of the RTU
  Status Disconnect(Id id);       // sends a DREQ, or answers the peer's

  Id Resolve(const Endpoint& listener, const Lookup& lookup, Duration grace = {});
  Status Answer(Id id, LookupReply reply);

  // Tells the peer whatever ends the connection from its present state. No event follows.
  void Destroy(Id id);
  // For a process about to exit, once it has destroyed its Ids.
  void SayFarewell();

  // Sets what the handshake has settled, which is all that an RC or UC QP needs for RTR and RTS
  // but its state and route. Valid from kRequest or kReply until the connection ends.
  Status Configure(Id id, QpAttributes& attributes) const;

  void OnDatagram(const Route& route, Bytes mad) override;
  // Nothing listens at `destination`. `quoted` is what was reported of the packet, from its BTH.
  void OnUnreachable(const Endpoint& destination, Bytes quoted);
  void OnProcessGone();  // some process, which may have been a peer
  Time NextDeadline() const;
  void RunTimers();

  const Endpoint& home() const { return config_.home; }
  void MoveHome(const IpAddress& address) { config_.home.ip = address; }
  bool IsEstablished(Id id) { return Find(id, State::kEstablished) != nullptr; }
  // Includes those that were destroyed and still wait for a DREP.
  size_t connection_count() const { return connections_.size(); }

 private:
  enum class State : uint8_t {
    kRequestSent,
    kRequestReceived,
    kReplySent,
    kReplyReceived,
    kEstablished,
    kDisconnectSent,
    kDisconnectReceived,
    kTimeWait,
    kLookupSent,
    kLookupReceived,
    kClosed,
  };

  // Names a request by its sender, for messages that cannot know our Id.
  using Origin = std::pair<Endpoint, Id>;

  struct Connection {
    Id id{};
    Id remote_id{};
    State state = State::kClosed;
    Endpoint peer;
    bool destroyed = false;
    bool disconnect_when_established = false;
    bool receipt_seen = false;  // for the message being repeated
    uint64_t transaction = 0;
    uint64_t service_id = 0;
    uint64_t peer_guid = 0;
    Duration grace{0};
    QpAttributes qp;

    Mad last_sent{};
    Duration timeout{0};
    Time deadline = kNever;
    Time first_sent_at;
    Time give_up_at = kNever;
  };

  // manager.cc
  Connection& Create(const Endpoint& peer);
  Connection* Find(Id id, State state);
  void Enter(Connection& connection, State state);
  void SetDeadline(Connection& connection, Time deadline);
  void Transmit(const Endpoint& to, const Mad& mad);
  void Send(Connection& connection, const Message::Body& body);
  void SendUntilAnswered(Connection& connection, State state, const Message::Body& body);
  void Conclude(Connection& connection, const Message::Body& answer);
  void Remember(const Connection& connection, const std::optional<Mad>& answer);
  void Report(Connection& connection, State state, EventKind kind, const Message::Body& body = {});
  void Establish(Connection& connection);
  void Expire(Connection& connection);
  void ProbePeers();

  // receive.cc
  Connection* AdmitNew(const Endpoint& from, const Message& message, uint64_t service_id,
                       Bytes private_data);
  bool RejectIfStale(const Endpoint& from, const Message& message, const QpOffer& offer);
  bool AnswerDuplicate(const Origin& origin);
  Connection* Addressee(const Endpoint& from, const Message& message);
  void Handle(const Endpoint& from, const Message& message, const Request& request);
  void Handle(const Endpoint& from, const Message& message, const Receipt& receipt);
  void Handle(const Endpoint& from, const Message& message, const Rejection& rejection);
  void Handle(const Endpoint& from, const Message& message, const Reply& reply);
  void Handle(const Endpoint& from, const Message& message, const ReadyToUse&);
  void Handle(const Endpoint& from, const Message& message, const DisconnectRequest&);
  void Handle(const Endpoint& from, const Message& message, const DisconnectReply&);
  void Handle(const Endpoint& from, const Message& message, const Lookup& lookup);
  void Handle(const Endpoint& from, const Message& message, const LookupReply& reply);
  void Handle(const Endpoint&, const Message&, const Probe&) {}
  static bool IsLookingForListener(const Connection& connection);
  bool MayYetFindListener(const Connection& connection) const;
  void LosePeer(Connection& connection);

  Config config_;
  Engine& engine_;
  Client& client_;

  std::map<Id, Connection> connections_;
  std::map<Origin, Id> admitted_;                    // passive connections that have not ended
  std::map<std::pair<uint64_t, Qpn>, Id> peer_qps_;  // by GUID and QPN, while established
  size_t half_open_ = 0;
  std::map<Origin, std::optional<Mad>> ended_;  // with the answer to repeat, if there is one
  std::deque<Origin> ended_order_;
  std::set<std::pair<Time, Id>> timers_;
  Time next_probe_ = kNever;
  Time last_probe_ = kNever;  // none is due after this
};

}  // namespace softrvt::rvt::cm
