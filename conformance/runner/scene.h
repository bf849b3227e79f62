// What the statements of one running case share.
#pragma once

#include <functional>

#include "conformance/script/arguments.h"
#include "conformance/target/target.h"

namespace softrvt::conformance {

// The device did not do what the case expects.
struct Mismatch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The peer has no memory. These are what the device is told about it.
inline constexpr uint64_t kPeerAddress = 0x7f12'3400'0000;
inline constexpr uint64_t kPeerRkey = 0xabcd01;
inline constexpr uint64_t kNone = ~uint64_t{0};  // `none` in a script

struct Connection {
  uint64_t qpn = 0;
  Variables attributes;        // as given to modify_qp
  uint64_t device_origin = 0;  // the PSNs that a script calls 0
  uint64_t peer_origin = 0;
  bool peer_shows_opfn = false;
  uint64_t last_posted[2] = {};  // wr_ids, of sends and of receives
  uint64_t last_completed[2] = {};
};

struct Region {
  uint64_t address = 0;
  uint64_t lkey = 0;
  uint64_t rkey = 0;
};

std::string FormatNumber(uint64_t value);
std::string FormatTime(Nanoseconds time);

// Throws a Mismatch that names the field and both values.
void ExpectEqual(const std::string& field, uint64_t expected, uint64_t actual);

class Scene {
 public:
  explicit Scene(Target& target) : target(target), start_(target.Now()), last_event_(start_) {}

  Connection& ConnectionFor(Arguments& arguments);  // by `qp=`
  const Region& RegionFor(Arguments& arguments);    // by `mr=`

  // Waits for something that is due at once, `after=` the last packet or call, or `within=` a time.
  // `happened` gives the time when it did. Returns false if it never does.
  bool Await(Arguments& arguments, const std::function<std::optional<Nanoseconds>()>& happened);
  // Lets `for=` pass, or else as long as the device needs to react, or until `interrupted`.
  void Pause(Arguments& arguments, const std::function<bool()>& interrupted);
  void Settle(const std::function<bool()>& interrupted);

  void MarkEvent(Nanoseconds time) { last_event_ = time; }
  void Record(Nanoseconds time, const std::string& line);
  std::string Ladder() const;

  Target& target;
  Variables variables;
  std::vector<uint64_t> xrc_srqs;
  std::map<std::string, Connection> connections;
  std::map<std::string, Region> regions;

 private:
  void PassUntil(Nanoseconds deadline, const std::function<bool()>& done);

  Nanoseconds start_;
  Nanoseconds last_event_;
  std::deque<std::string> ladder_;
  size_t rungs_forgotten_ = 0;
};

}  // namespace softrvt::conformance
