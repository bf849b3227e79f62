// Hands out QPNs in blocks of 256, each named after the port that serves it.
#pragma once

#include <deque>
#include <set>

#include "provider/link/link.h"

namespace softrvt::provider {

class QpnAllocator {
 public:
  QpnAllocator(Link& link, bool standard_roce) : link_(link), standard_roce_(standard_roce) {}

  int Allocate(rvt::Qpn& qpn);  // returns 0 or an errno
  // A freed QPN is reused last, so that its old packets have died by then.
  void Free(rvt::Qpn qpn) { free_.push_back(qpn); }

 private:
  int OpenBlock();  // returns its number, or a negated errno

  Link& link_;
  bool standard_roce_;
  std::set<uint16_t> blocks_;
  std::deque<rvt::Qpn> free_;
};

}  // namespace softrvt::provider
