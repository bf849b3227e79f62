// Carries messages between the processes that have one device, in order and without loss. A process
// listens under each port that has a shared QP or SRQ, so a number is enough to find its owner.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "provider/device/device.h"
#include "provider/shim/private_fd.h"
#include "provider/xrc/message.h"

namespace softrvt::provider::xrc {

// The port whose block a QPN or an SRQ's number is from.
constexpr uint16_t BlockOf(auto number) { return rvt::Raw(number) >> 8; }

class Exchange;

// One connection to another process. Sending never waits.
class Channel {
 public:
  // Only a message with a packet can be lost, when the other process has stopped reading.
  void Send(const Message& message, rvt::Bytes packet = {});

 private:
  friend class Exchange;

  Channel(Exchange& exchange, int socket) : exchange_(exchange), socket_(socket) {}
  bool Flush();  // true if any of the backlog left

  Exchange& exchange_;
  shim::PrivateFd socket_;
  bool listens_ = false;
  std::deque<std::vector<uint8_t>> backlog_;
};

// All but Call need the device's lock.
class Exchange {
 public:
  class Receiver {
   public:
    virtual void OnMessage(Channel& from, const Message& message, rvt::Bytes packet) = 0;
    virtual void OnHangUp(Channel& channel) = 0;  // which is then deleted
    virtual void OnBatchEnd() = 0;

   protected:
    ~Receiver() = default;
  };

  // `name` is the same in all the processes that are to meet.
  Exchange(Device& device, std::string name, Receiver& receiver)
      : device_(device), name_(std::move(name)), receiver_(receiver) {}

  int Listen(uint16_t port);  // returns 0 or an errno
  // Null, with errno set, on failure. ECONNREFUSED says that nobody listens there.
  Channel* ChannelTo(uint16_t port);
  void Drain();  // hands over what has arrived

  // These use a connection of their own to the QP's home. Call waits for the reply, puts it in
  // `message`, and returns 0 or an errno, which is ECONNREFUSED if the home is gone.
  int Call(Message& message) const;
  void Notify(const Message& message) const;

  rvt::Time NextDeadline() const { return next_flush_; }
  void RunTimers();

 private:
  friend class Channel;

  std::string NameOf(uint16_t port) const { return name_ + ":" + std::to_string(port); }
  bool ListensAt(uint16_t port) const;
  Channel* Adopt(int socket, bool listens = false);  // null, with errno set, on failure
  bool ServeOne();                                   // false if nothing had arrived
  bool Read(Channel& channel);                       // false once it has hung up
  void Remove(uint64_t id);
  void OnBacklog();

  Device& device_;
  const std::string name_;
  Receiver& receiver_;
  shim::PrivateFd epoll_;
  std::map<uint64_t, std::unique_ptr<Channel>> channels_;
  uint64_t last_id_ = 0;
  std::map<uint16_t, Channel*> by_port_;  // our listeners, and our connections to others'
  rvt::Time next_flush_ = rvt::kNever;
  rvt::Duration flush_interval_{};
};

}  // namespace softrvt::provider::xrc
