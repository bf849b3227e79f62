// The statements that act on the wire. The peer has no protocol state: it sends what the script
// says, and compares what arrives.
#pragma once

#include "conformance/runner/segments.h"

namespace softrvt::conformance {

// Each case's peer has QPNs of its own, above this one, so that stragglers can be told apart.
inline constexpr uint64_t kFirstPeerQpn = 0x1000;

class Peer {
 public:
  Peer(Scene& scene, uint64_t first_qpn) : scene_(scene), segments_(scene), first_qpn_(first_qpn) {}

  bool Execute(Arguments& arguments);  // false if the statement is not the peer's
  void ExpectNothingUnread();
  bool HasUnread();
  void RecordUnread();  // adds a few of them to the ladder

 private:
  void Inject(Arguments& arguments);
  void Damage(Arguments& arguments, Envelope& envelope, Buffer& bytes) const;
  void Expect(Arguments& arguments);
  void ExpectFields(const Layout& layout, const Variables& actual, Variables expected,
                    Arguments& arguments);
  void Configure(Arguments& arguments);

  Packet TakeArrival(const Connection* connection);
  std::string Describe(const Layout& layout, const Variables& fields, size_t payload_bytes) const;

  Scene& scene_;
  Segments segments_;
  uint64_t first_qpn_;
};

}  // namespace softrvt::conformance
