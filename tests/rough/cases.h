// Host programs that treat the provider roughly. Each exits 0 if the device behaved.
#pragma once

#include "tests/check/loopback.h"

namespace softrvt::loopback {

Cases MemoryCases();
Cases ProcessCases();
Cases LoadCases();
Cases PageCases();
Cases SignalCases();

// A connection that can prove at any time that it still carries data.
struct Traffic {
  explicit Traffic(Device& device, size_t bytes = 64 * kPage);

  void Start();   // posts a WRITE and a SEND of new contents
  void Finish();  // requires that both arrived
  void Round() { Start(), Finish(); }

  uint8_t fill = 0;
  Memory source;
  Memory written;
  Memory received;
  Pair pair;
};

}  // namespace softrvt::loopback
