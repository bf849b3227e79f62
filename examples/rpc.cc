#include "examples/rpc.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

namespace softrvt::examples {

Channel::Channel(const sockaddr_in& server) {
  end_.Resolve(server);
  PrepareToReceive();
  end_.Connect();
}

Channel::Channel(Listener& listener) {
  end_.AwaitRequest(listener);
  PrepareToReceive();
  end_.Accept();
}

void Channel::PrepareToReceive() {
  inbox_ = end_.Allocate(kQueueDepth * sizeof(Message));
  for (size_t offset = 0; offset < inbox_.mr->length; offset += sizeof(Message)) {
    end_.PostReceive(offset, inbox_.Sge(offset, sizeof(Message)));
  }
}

void Channel::Send(Message message) {
  ibv_sge sge = {reinterpret_cast<uintptr_t>(&message), sizeof message};
  end_.PostSend(0, {&sge, 1}, IBV_SEND_INLINE | IBV_SEND_SIGNALED);
}

std::optional<Message> Channel::Receive() {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
  for (;;) {
    const std::optional<ibv_wc> wc = end_.Poll(deadline);
    if (!wc || wc->status != IBV_WC_SUCCESS) return std::nullopt;
    if (wc->opcode != IBV_WC_RECV) continue;
    Message message;
    std::memcpy(&message, inbox_.data + wc->wr_id, sizeof message);
    end_.PostReceive(wc->wr_id, inbox_.Sge(wc->wr_id, sizeof message));
    return message;
  }
}

Server::Server(const std::function<uint64_t(Message)>& answer) {
  int ends[2];
  Require(pipe(ends) == 0, "pipe");
  pid_ = fork();
  Require(pid_ >= 0, "fork");
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Listener listener;
    Require(write(ends[1], &listener.address(), sizeof address_) > 0, "telling the address");
    for (;;) {
      Channel channel(listener);
      while (const std::optional<Message> request = channel.Receive()) {
        channel.Send({request->call, answer(*request)});
      }
    }
  }
  close(ends[1]);
  Require(read(ends[0], &address_, sizeof address_) > 0, "starting the server");
  close(ends[0]);
}

Server::~Server() {
  kill(pid_, SIGTERM);
  waitpid(pid_, nullptr, 0);
}

}  // namespace softrvt::examples
