// Asks the processes of this host what resources they have.
#pragma once

#include <cstdint>

#include "topology/live.h"

namespace softrvt::shim {

class ResourceVisitor {
 public:
  virtual void Visit(const topology::Record& record, const uint8_t* attributes) = 0;

 protected:
  ~ResourceVisitor() = default;
};

// A process that does not answer, such as a stopped one, is named on stderr and left out.
void VisitResources(ResourceVisitor& visitor);

}  // namespace softrvt::shim
