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
  using Qp = std::pair<std::string_view, uint32_t>;  // a host and a QPN
  using Key = std::pair<std::string_view, bool>;  // a host or address; whether it is the far side

  void SplitSelfTalk(const Event& outgoing);
  Key KeyOf(const Event& event) const;
  Key KeyOfPeer(const Event& packet) const;
  bool IsFar(const Qp& qp) const;

  std::map<std::string_view, std::string_view> host_of_endpoint_;
  std::map<Qp, size_t> seniority_;
  std::map<Qp, bool> far_;
  std::map<Key, size_t> indices_;
  std::vector<Lane> lanes_;
};

}  // namespace softrvt::trace
