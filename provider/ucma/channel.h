// The events that wait on one open rdma_cm device, and the descriptor that announces them.
#pragma once

#include <rdma/rdma_user_cm.h>

#include <deque>
#include <optional>

#include "provider/shim/hooks.h"
#include "provider/shim/private_fd.h"

namespace softrvt::provider::ucma {

enum class EventType : uint32_t {  // with the values of rdma_cm_event_type
  kAddressResolved = 0,
  kAddressError = 1,
  kRouteResolved = 2,
  kConnectRequest = 4,
  kConnectResponse = 5,
  kUnreachable = 7,
  kRejected = 8,
  kEstablished = 9,
  kDisconnected = 10,
  kDeviceRemoval = 11,
  kMulticastJoin = 12,
  kAddressChange = 14,
  kTimeWaitExit = 15,
  kUser = 18,
  kInternal = 19,
};

struct PendingEvent {
  uint32_t owner;  // the identifier that it counts against: for a request, the listener
  rdma_ucm_event_resp response;
  uint32_t membership = 0;  // for a join, which it counts against too
};

// The program's descriptor is one end of a socket pair, which holds bytes while events wait. Unlike
// an eventfd it can be waited on without being emptied, and emptied without blocking. `reader` is
// always that descriptor. All but Wait need the process's lock.
class Channel {
 public:
  explicit Channel(const shim::OpenFile& file) : file_(&file) {}
  const shim::OpenFile* file() const { return file_; }
  int Open();  // returns the program's descriptor, or a negated errno

  bool empty() const { return events_.empty(); }
  void Push(const PendingEvent& event);
  std::optional<PendingEvent> Pop(int reader);
  std::deque<PendingEvent> Withdraw(uint32_t owner, int reader);
  void WithdrawJoin(uint32_t membership, int reader);

  // Returns 0 once there may be an event, or an errno. Like the kernel's wait, it honours
  // O_NONBLOCK and SA_RESTART, and the thread can be cancelled in it.
  static int Wait(int reader);

 private:
  void SilenceIfEmpty(int reader);

  const shim::OpenFile* file_;
  shim::PrivateFd writer_;
  std::deque<PendingEvent> events_;
};

}  // namespace softrvt::provider::ucma
