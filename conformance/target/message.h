// A verbs call on the device under test, or its result. The engine's target takes these directly;
// the agent gets them as lines of text. Opcodes, flags, states, statuses, events and `errno` have
// the values that <infiniband/verbs.h> and Linux give them.
//
//   call        fields                                        result (always with errno)
//   begin       version peer                                  destroys what the last case made
//   register    len access pd                                 address lkey rkey
//   deregister  lkey
//   window                                                    rkey, of a type 2 window
//   create      send_wr recv_wr sge inline cqe srq            qpn send_wr cqe
//               xrc_send xrc_recv
//   xrc-srq     pd domain                                     srqn
//   destroy     qpn
//   modify      qpn state, and the attributes of a QP
//   query       qpn                                           state draining
//   post        qpn id opcode flags address len lkey va rkey
//               imm swap compare invalidate access remote_srqn
//   recv        qpn id address len lkey
//   poll        qpn recv                                      id status opcode len imm invalidated
//   arm         qpn solicited
//   notified                                                  count
//   event                                                     type
//   fill        address len from
//   compare     address len from                              at found, if a byte differs
//   store       address value
//   load        address                                       value
//   usage       (only the engine)                             references entries flows waiting
//                                                             budget strays
//
// `destroy`, `recv` and `poll` also take an XRC SRQ's srqn in place of qpn.
#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace softrvt::conformance {

inline constexpr uint64_t kAgentVersion = 2;
inline constexpr uint32_t kXrcSrqCapacity = 32;  // of its queue, and of its CQ

// The target, or the way to it, is broken, so no case can be judged.
struct TargetError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Message {
 public:
  Message() = default;
  explicit Message(std::string name, const std::map<std::string, uint64_t>& fields = {});
  static Message Result(int error, std::map<std::string, uint64_t> fields = {});

  static Message Parse(const std::string& line);  // "post qpn=17 len=100,200"
  std::string Format() const;

  const std::string& name() const { return name_; }
  bool Has(const std::string& field) const { return fields_.contains(field); }
  const std::vector<uint64_t>& List(const std::string& field) const;  // throws TargetError
  uint64_t operator[](const std::string& field) const;                // likewise
  void Set(const std::string& field, std::vector<uint64_t> values) {
    fields_[field] = std::move(values);
  }

 private:
  std::string name_;
  std::map<std::string, std::vector<uint64_t>> fields_;
};

}  // namespace softrvt::conformance
