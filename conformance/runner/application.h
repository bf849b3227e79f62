// The statements that call verbs on the device, as a program would.
#pragma once

#include "conformance/runner/scene.h"

namespace softrvt::conformance {

class Application {
 public:
  // Without `sq_psn=` and `rq_psn=`, connections start at `first_psn` and a little before it.
  Application(Scene& scene, uint64_t first_peer_qpn, uint64_t first_psn);

  bool Execute(Arguments& arguments);  // false if the statement is not the application's
  void ExpectNoCompletions();

 private:
  void Register(Arguments& arguments);
  void Deregister(Arguments& arguments);
  void AllocateWindow(Arguments& arguments);
  void CreateXrcSrq(Arguments& arguments);
  void Address(Message& call, Arguments& arguments);
  void Connect(Arguments& arguments);
  void Modify(Arguments& arguments);
  void Destroy(Arguments& arguments);
  void Post(Arguments& arguments);
  void PostReceive(Arguments& arguments);
  void Arm(Arguments& arguments);
  void Fill(Arguments& arguments);
  void Store(Arguments& arguments);

  void ExpectCompletion(Arguments& arguments);
  void ExpectEvent(Arguments& arguments);
  void ExpectState(Arguments& arguments);
  void ExpectNotifications(Arguments& arguments);
  void ExpectBytes(Arguments& arguments);
  void ExpectWord(Arguments& arguments);
  void ExpectUsage(Arguments& arguments);

  void AddRegion(const std::string& name, uint64_t length, uint64_t access, uint64_t pd);
  void MoveTo(Connection& connection, uint64_t state, uint64_t expected_error);
  void Submit(Message call, bool receive, Arguments& arguments);
  Message Call(const Message& call, uint64_t expected_error = 0);
  // Repeats `call` until it has an answer. Empty if none comes; `wanted` false waits less.
  std::optional<Message> Poll(const Message& call, bool wanted, Arguments& arguments);
  uint64_t AddressFor(Arguments& arguments);

  Scene& scene_;
  uint64_t next_peer_qpn_;
  uint64_t first_psn_;
};

}  // namespace softrvt::conformance
