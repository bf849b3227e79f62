// UD multicast among the devices of one machine, over any link.
//
// A process that has QPs in a group opens a port for it, and posts a notice of that. A sender gives
// each such port a copy. The packet's ICRC is for the group's address, which the receiver knows
// from the port, so the engines see what a multicast network would have brought.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "provider/device/notice_board.h"
#include "rvt/packet.h"

namespace softrvt::provider {

class Device;

class Multicast {
 public:
  Multicast(Device& device, std::string board_file)
      : device_(device), board_(std::move(board_file), NoticeBoard::Subject::kGroups) {}

  // Until it is, no packet is sent to a group or comes for one.
  bool in_use() const { return in_use_; }
  // These return 0 or an errno.
  int Prepare();
  int Attach(const rvt::IpAddress& group, rvt::Qpn qpn);  // which is not attached yet

  bool Detach(const rvt::IpAddress& group, rvt::Qpn qpn);  // false if it was not attached
  void DetachFromAll(rvt::Qpn qpn);
  void OnAddressChanged();

  std::span<const rvt::Qpn> MembersOf(const rvt::IpAddress& group) const;
  bool IsAttached(rvt::Qpn qpn) const;
  size_t groups() const { return groups_.size(); }
  size_t attachments() const;

  // The ports that take a group's packets, in any process.
  std::vector<rvt::Endpoint> ListenersOf(const rvt::IpAddress& group) const;
  // Gives a packet that came to a group's port the group's address.
  void RestoreDestination(rvt::Route& route) const;

 private:
  struct Group {
    uint16_t port = 0;
    uint64_t notice = 0;
    std::vector<rvt::Qpn> members;
  };

  int Announce(const rvt::IpAddress& address, Group& group);

  Device& device_;
  NoticeBoard board_;
  bool in_use_ = false;
  std::map<rvt::IpAddress, Group> groups_;
  std::map<uint16_t, rvt::IpAddress> by_port_;
};

}  // namespace softrvt::provider
