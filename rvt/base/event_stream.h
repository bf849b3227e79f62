#pragma once

#include <array>
#include <string>
#include <vector>

#include "rvt/events.h"

namespace softrvt::rvt {

[[gnu::format(printf, 1, 2)]] std::string Format(const char* format, ...);

class EventStream {
 public:
  void Subscribe(Observer& observer, Topic topic) { observers_[Raw(topic)].push_back(&observer); }

  // Calls `tell` with each observer of the topic, so an event is built only if someone listens.
  template <typename Tell>
  void Emit(Topic topic, Tell tell) const {
    if (!observers_[Raw(topic)].empty()) [[unlikely]] {
      for (Observer* observer : observers_[Raw(topic)]) tell(*observer);
    }
  }

  void Note(Qpn qpn, Mark mark) const {
    Emit(Topic::kRecovery, [&](Observer& o) { o.OnMark(qpn, mark); });
  }

  [[gnu::cold, gnu::format(printf, 3, 4)]] void Report(Problem problem, const char* format,
                                                       ...) const;
  // Reports a bad argument, and returns Status::kInvalid.
  [[gnu::cold, gnu::format(printf, 3, 4)]] Status Refuse(Qpn qpn, const char* format, ...) const;

 private:
  std::array<std::vector<Observer*>, kTopics> observers_;
};

}  // namespace softrvt::rvt
