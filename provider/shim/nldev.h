// The kernel's side of the protocol that `rdma` speaks, for the devices of the generated tree.
#pragma once

#include <linux/netlink.h>

#include <cstdint>
#include <cstdio>

namespace softrvt::shim {

// Writes whole messages, addressed to `port_id`. Whatever would change a device is refused.
void AnswerNldev(const nlmsghdr& request, uint32_t port_id, FILE* reply);

}  // namespace softrvt::shim
