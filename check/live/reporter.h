// Where the findings of one process go. It needs the process's lock.
#pragma once

#include <functional>
#include <initializer_list>
#include <set>
#include <utility>

#include "check/finding.h"
#include "check/live/call_site.h"

namespace softrvt::check {

struct Evidence {
  const char* event = "";          // "posted"
  const CallSite* site = nullptr;  // may be null
};

class Reporter {
 public:
  Reporter(KindSet suppressed, std::function<void(const Finding&)> publish)
      : suppressed_(suppressed), publish_(std::move(publish)) {}

  // One copy of each stack is kept, so that equal stacks are equal pointers.
  const CallSite* Keep(const CallSite& site) { return &*sites_.insert(site).first; }
  const CallSite* Here() { return Keep(Unwind()); }

  bool Wants(Kind kind) const { return !suppressed_[rvt::Raw(kind)]; }
  bool Wants(Kind kind, const CallSite* place) const {
    return Wants(kind) && !reported_.contains({kind, place});
  }

  // A kind is reported once for each place, which by default is the first stack of the evidence.
  void Report(Finding finding, std::initializer_list<Evidence> evidence,
              const CallSite* place = nullptr);

 private:
  const KindSet suppressed_;
  const std::function<void(const Finding&)> publish_;
  std::set<CallSite> sites_;
  std::set<std::pair<Kind, const CallSite*>> reported_;
};

}  // namespace softrvt::check
