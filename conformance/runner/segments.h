// The peer's side of TID RDMA: it remembers each segment that either side advertises
// (`grant=NAME`), and works out the fields of the packets that belong to it (`of=NAME packet=N`).
#pragma once

#include "conformance/runner/scene.h"

namespace softrvt::conformance {

// What the peer advertises through OPFN. They differ from hfi1's, to catch a side that uses its
// own.
inline constexpr uint64_t kPeerContext = 3;
inline constexpr uint64_t kPeerJkey = 33;

class Segments {
 public:
  explicit Segments(Scene& scene) : scene_(scene) {}

  // The fields that a TID packet has unless the script says otherwise, with `len` and `from` for
  // its data. IB PSNs are relative.
  Variables Defaults(const Layout& layout, bool from_device, const Connection& connection,
                     Arguments& arguments);

  // For a packet with a TID list. Both take its fields with relative PSNs.
  Buffer Advertise(Variables& fields, const Connection& connection, Arguments& arguments);
  void Accept(const Variables& fields, const Buffer& list, const Connection& connection,
              Arguments& arguments);

 private:
  struct Segment {  // its first flow PSN is the variable of the same name
    std::vector<TidEntry> entries;
    uint64_t bytes = 0;
    uint64_t from = 0;
    uint64_t ib_psn = 0;
    uint64_t flow_qp = 0;
  };

  static Variables PlaceData(const Segment& segment, uint64_t packet, uint64_t mtu);
  void Remember(const Variables& fields, std::vector<TidEntry> entries, uint64_t bytes,
                Arguments& arguments);

  Scene& scene_;
  std::map<std::string, Segment> segments_;
  uint32_t next_entry_ = 100;
  uint64_t next_flow_psn_ = 5 << 11;
};

}  // namespace softrvt::conformance
