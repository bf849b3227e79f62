// A device under test, as a case sees it: verbs on one side, a wire on the other, and a clock.
#pragma once

#include <chrono>
#include <deque>

#include "conformance/peer/codec.h"
#include "conformance/peer/icrc.h"
#include "conformance/target/message.h"

namespace softrvt::conformance {

using Nanoseconds = std::chrono::nanoseconds;

// The case asks for something that this target cannot do or show.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Arrival {
  Buffer bytes;
  Envelope envelope;
  Nanoseconds time{};
};

class Target {
 public:
  virtual ~Target() = default;

  // True in virtual time, where every reaction is instant and every timer exact.
  virtual bool exact() const = 0;

  // Starts afresh. `settings` are those of the case's `engine` line.
  virtual void Begin(const std::map<std::string, uint64_t>& settings) = 0;
  virtual Message Call(const Message& call) = 0;

  virtual Envelope EnvelopeToDevice() const = 0;
  virtual void Inject(const Envelope& envelope, const Buffer& bytes) = 0;
  // While held, injected packets gather into one batch and the device transmits nothing.
  virtual void Hold(bool held) = 0;

  virtual Nanoseconds Now() const = 0;
  // Lets time pass until something may have happened, but not beyond `deadline`.
  virtual void Advance(Nanoseconds deadline) = 0;

  std::deque<Arrival>& arrivals() { return arrivals_; }  // from the device, not yet examined

 private:
  std::deque<Arrival> arrivals_;
};

}  // namespace softrvt::conformance
