// Everything that decides a simulation. docs/simulator.md describes each field.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "net/virtual/network.h"
#include "rvt/config.h"
#include "rvt/verbs.h"
#include "tid/config.h"

namespace softrvt::sim {

inline constexpr uint32_t kMaxSges = 16;
inline constexpr uint32_t kMaxInlineBytes = 1024;

struct HostSpec {
  std::string name;
  rvt::Config engine;
  tid::Config tid;
  rvt::Duration tick{0};  // the least time between two turns of its engine
  uint32_t batch = 64;    // packets sent in one turn
};

enum class Side : uint8_t { kFrom, kTo };
constexpr Side Opposite(Side side) { return side == Side::kFrom ? Side::kTo : Side::kFrom; }

// The attributes in which the ends of a pair may differ.
struct EndAttributes {
  uint32_t mtu;
  uint8_t timeout;
  uint8_t retry_count;
  uint8_t rnr_retry;
  uint8_t min_rnr_timer;
  uint8_t max_rd_atomic;
  friend bool operator==(const EndAttributes&, const EndAttributes&) = default;
};

// Two QPs that talk to each other.
struct PairSpec {
  std::string name = "qp";
  rvt::QpType type = rvt::QpType::kRc;
  std::string from = "a";
  std::string to = "b";
  uint32_t mtu = 4096;
  uint32_t psn = 0;  // the first that `from` sends
  uint32_t peer_psn = 0;
  uint32_t send_queue = 64;
  uint8_t timeout = 14;
  uint8_t retry_count = 7;
  uint8_t rnr_retry = 7;
  uint8_t min_rnr_timer = 12;
  uint8_t max_rd_atomic = rvt::kMaxRdAtomic;
  std::optional<uint32_t> peer_mtu;  // these six are for `to`, where it differs from `from`
  std::optional<uint8_t> peer_timeout;
  std::optional<uint8_t> peer_retry_count;
  std::optional<uint8_t> peer_rnr_retry;
  std::optional<uint8_t> peer_min_rnr_timer;
  std::optional<uint8_t> peer_max_rd_atomic;
  bool srq = false;
  bool cm = false;      // connects, and in the end disconnects, through the connection manager
  bool reject = false;  // `to` refuses that connection
  std::string reuses;   // an earlier pair, whose QPs it resets and takes once they are idle

  const std::string& host(Side side) const { return side == Side::kFrom ? from : to; }
  EndAttributes AttributesOf(Side side) const;
};

// A mistake that the user makes on purpose.
enum class Defect : uint8_t { kNone, kBadLkey, kBadRkey, kPastEnd, kWrappingAddress, kMisaligned };

// `count` equal work requests. One that needs a receive at the other end brings its own.
struct WorkSpec {
  std::string qp = "qp";
  Side side = Side::kFrom;
  rvt::Duration at{0};  // like all times of a pair, since it was connected
  rvt::Operation operation = rvt::Operation::kSend;
  uint32_t count = 1;
  std::vector<uint32_t> sizes;  // of the SGEs; for a bind, of the window
  uint32_t skew = 0;            // of each SGE from a page boundary
  uint32_t offset = 0;          // in the peer's memory; for a bind, in our own
  bool signaled = true;
  bool fenced = false;
  bool inline_data = false;
  bool solicited = false;
  bool mr_per_sge = false;  // here and in its receive
  rvt::Duration receive_at{0};
  std::vector<uint32_t> receive_sizes;  // if empty, one SGE that just fits
  uint32_t window = 0;                  // the number that binds, uses or invalidates it; 0: none
  uint8_t window_type = 2;
  Defect defect = Defect::kNone;

  uint64_t length() const;  // of the message, or of the memory that it reaches
  bool is_atomic() const;   // includes ATOMIC WRITE
  bool is_local() const;
  bool is_write() const;
  bool fetches() const;  // a READ or an atomic that returns a value
  bool has_remote_address() const;
  bool takes_receive() const;
};

enum class Upset : uint8_t {
  kError,
  kReset,
  kDestroy,
  kPause,              // SQD, for the duration and until the QP has drained
  kDeregisterTarget,   // the memory that the peer's requests reach
  kDeregisterBuffer,   // of the oldest unfinished request
  kDeregisterReceive,  // of the oldest unfinished receive
  kReregisterTarget,   // as ibv_rereg_mr, which keeps the key
  kArmCq,              // the host's only one
  kArmCqSolicited,
  kResizeCq,  // to just what it holds and back, when it next holds any
  kArmSrq,
};

// What the user does to a QP in mid-flight.
struct EventSpec {
  std::string qp = "qp";
  Side side = Side::kFrom;
  rvt::Duration at{0};
  Upset action = Upset::kError;
  rvt::Duration duration{0};
  uint32_t limit = 1;  // of an SRQ
};

// Which links a setting is for. An empty name stands for every host.
struct Between {
  std::string from;
  std::string to;
  bool one_way = false;

  bool Covers(const std::string& sender, const std::string& receiver) const;
};

struct LinkSpec {
  Between between;
  net::Link link;
};

struct PartitionSpec {
  Between between;
  rvt::Duration at{0};
  rvt::Duration duration{0};  // 0: for good
};

struct Scenario {
  std::string description;
  uint64_t seed = 1;
  rvt::Recovery recovery = rvt::Recovery::kClassic;  // of every host
  std::vector<HostSpec> hosts;
  std::vector<PairSpec> pairs;
  std::vector<WorkSpec> work;
  std::vector<EventSpec> events;
  std::vector<LinkSpec> links;  // the last that covers a link counts
  std::vector<PartitionSpec> partitions;
  net::FaultPlan faults;  // for every host; the seed and the direction are filled in

  const HostSpec* FindHost(const std::string& name) const;  // null if there is none
};

// Finds the pairs of a scenario that outlives it and does not change.
class PairIndex {
 public:
  explicit PairIndex(const Scenario& scenario);

  const PairSpec* Find(std::string_view name) const;  // the first of that name, or null

 private:
  std::unordered_map<std::string_view, const PairSpec*> pairs_;
};

// A contradiction in a scenario whose values are each in range.
struct Flaw {
  const char* table;  // as in the file: "work"
  size_t index;
  const char* key;
  std::string expected;
};
std::optional<Flaw> FindFlaw(const Scenario& scenario);

// A small, hostile scenario in which everything follows from the seed.
Scenario RandomScenario(uint64_t seed);

}  // namespace softrvt::sim
