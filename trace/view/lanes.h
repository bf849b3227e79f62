// The vertical lines of a ladder. Each traced host has one, or two if it talks to itself, and so
// has each address that the trace only shows from outside.
#pragma once

#include <map>

#include "trace/view/event.h"

namespace softrvt::trace {

struct Lane {
  std::string title;
  bool traced = true;
};

class Lanes {
 public:
  explicit Lanes(const Trace& trace);

  const std::vector<Lane>& all() const { return lanes_; }
  size_t Of(const Event& event) const;
  size_t OfPeer(const Event& packet) const;  // where it goes to, or came from

 private:
  // One end of a conversation inside a host. QP 1 has many, told apart by their ports.
  struct Terminal {
    std::string_view host;
    uint32_t qp = 0;
    std::string_view endpoint;

    Terminal(std::string_view host, uint32_t qp, std::string_view endpoint);
    friend auto operator<=>(const Terminal&, const Terminal&) = default;
  };
  using Key = std::pair<std::string_view, bool>;  // a host or address; whether it is the far side

  void SplitSelfTalk(const Event& outgoing);
  Key KeyOf(const Event& event) const;
  Key KeyOfPeer(const Event& packet) const;
  bool IsFar(const Terminal& terminal) const;

  std::map<std::string_view, std::string_view> host_of_endpoint_;
  std::map<Terminal, bool> far_;
  std::map<Key, size_t> indices_;
  std::vector<Lane> lanes_;
};

}  // namespace softrvt::trace
