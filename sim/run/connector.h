// One host's connection manager, and the user's part in each handshake.
#pragma once

#include "rvt/cm/manager.h"
#include "sim/run/user.h"

namespace softrvt::sim {

class Connector final : public rvt::cm::Client {
 public:
  // `users` are all of the scenario's, in the order of Ledger::ends().
  Connector(Ledger& ledger, Node& node, net::HostIndex host, std::span<User> users,
            rvt::Duration ack_timeout);

  void Connect(User& user);
  void Disconnect(User& user);
  void CheckAllEnded();

  rvt::Time NextDeadline() const { return manager_.NextDeadline(); }
  void RunTimers() { manager_.RunTimers(); }

  rvt::cm::Admission Admit(uint64_t service_id, rvt::Bytes private_data) override;
  void OnEvent(const rvt::cm::Event& event) override;
  uint64_t Random() override { return node_.Random(); }

 private:
  struct Connection {
    User* user = nullptr;
    bool established = false;
    bool disconnecting = false;
  };

  User& Callee(uint64_t service_id);
  void OnRequest(rvt::cm::Id id, User& user);
  void OnLookup(rvt::cm::Id id, User& user);
  void OnLookupReply(rvt::cm::Id id, const rvt::cm::LookupReply& reply);
  User& Forget(rvt::cm::Id id);
  void Configure(rvt::cm::Id id, User& user);
  void Establish(Connection& connection);
  void Abandon(rvt::cm::Id id, bool rejected);

  Ledger& ledger_;
  Node& node_;
  std::span<User> users_;
  rvt::cm::Manager manager_;
  std::map<rvt::cm::Id, Connection> connections_;
  std::set<uint64_t> requested_;  // service IDs, which are the indices of passive users
};

}  // namespace softrvt::sim
