// Who has bound which service port, among all the processes and users of a network namespace.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "provider/device/notice_board.h"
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

  explicit PortSpace(std::string path) : board_(std::move(path), NoticeBoard::Subject::kBindings) {}

  // Returns 0, or the errno with which Linux refuses a clash. `replaced` is no obstacle.
  int Claim(const Binding& binding, Ticket& ticket, std::optional<Ticket> replaced = {});
  void Release(Ticket ticket);

  // Who would take a request for `destination` that arrived at `device`; a listener, if any.
  std::optional<Holder> Find(uint16_t space, const Address& destination,
                             const rvt::IpAddress& device);

 private:
  std::vector<uint64_t> Rivals(Ticket ticket) const;
  int FindClash(const Binding& binding, Ticket own, std::optional<Ticket> ignored) const;

  NoticeBoard board_;
  std::map<Ticket, int> held_;  // identifiers that share a port have one notice
};

}  // namespace softrvt::provider::ucma
