// What the examples with two processes share: a server, and messages of one size.
#pragma once

#include <sys/types.h>

#include <functional>

#include "examples/connection.h"

namespace softrvt::examples {

struct Message {
  uint64_t call = 0;  // counts from 1, and a reply has that of its request
  uint64_t value = 0;
};

// A connection that carries messages. One thread may send while another receives.
class Channel {
 public:
  explicit Channel(const sockaddr_in& server);
  explicit Channel(Listener& listener);

  void Send(Message message);
  // Nothing if the connection has failed, or has been silent for a second.
  std::optional<Message> Receive();

 private:
  void PrepareToReceive();

  Endpoint end_;
  Buffer inbox_;
};

// A process that answers each request, on one connection after another, until this is destroyed.
// Start it before the first RDMA call, since a child cannot use what its parent has opened.
class Server {
 public:
  explicit Server(const std::function<uint64_t(Message)>& answer);
  Server(const Server&) = delete;
  ~Server();

  const sockaddr_in& address() const { return address_; }

 private:
  pid_t pid_ = 0;
  sockaddr_in address_{};
};

}  // namespace softrvt::examples
