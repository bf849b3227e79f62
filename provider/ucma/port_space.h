// Who has bound which service port, among all the processes and users of a network namespace.
//
// There is no daemon to ask, and no file that all of them may write. But all can open the
// namespace's own file under /proc, and the kernel keeps byte-range locks on it for as long as
// their holders live. So a binding is a read lock on one byte, whose offset spells it out.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "provider/shim/private_fd.h"
#include "provider/ucma/address.h"

namespace softrvt::provider::ucma {

struct Binding {
  uint16_t space = 0;     // RDMA_PS_*
  Address address;        // with the service port
  rvt::IpAddress device;  // each has a port space of its own
  bool one_family = false;
  bool reusable = false;
  bool listening = false;
  uint16_t home_port = 0;  // where its process takes CM messages
};

class PortSpace {
 public:
  enum class Ticket : uint64_t {};
  struct Holder {
    uint16_t home_port;
    bool listening;
  };

  static constexpr char kOfThisNamespace[] = "/proc/self/ns/net";

  // Only those who open the same file share ports. An empty path shares with nobody.
  explicit PortSpace(std::string path) : path_(std::move(path)) {}

  // Returns 0, or the errno with which Linux refuses a clash. `replaced` is no obstacle.
  int Claim(const Binding& binding, Ticket& ticket, std::optional<Ticket> replaced = {});
  void Release(Ticket ticket);

  // Who would take a request for `destination` that arrived at `device`; a listener, if any.
  std::optional<Holder> Find(uint16_t space, const Address& destination,
                             const rvt::IpAddress& device);

 private:
  int Open();
  int SetLock(Ticket ticket, short type);
  std::vector<Ticket> Rivals(Ticket ticket) const;
  int FindClash(const Binding& binding, Ticket own, std::optional<Ticket> ignored) const;

  std::string path_;
  shim::PrivateFd file_;
  std::map<Ticket, int> held_;  // identifiers that share a port have one lock
};

}  // namespace softrvt::provider::ucma
