// When each user acts next. A step asks only those whose answer can have changed.
#pragma once

#include <queue>

#include "rvt/events.h"
#include "sim/model/ledger.h"

namespace softrvt::sim {

class User;

class Agenda final : public rvt::Observer {
 public:
  // `users` has, or will have, one for each of the ledger's ends.
  Agenda(Ledger& ledger, std::vector<User>& users);

  void Review(const End& end);  // its user may now be due sooner
  rvt::Time NextAction();
  void LetUsersAct();  // those that are due, in the order of their ends

  void OnPolled(const rvt::Completion& completion) override;  // which frees send slots

 private:
  using Entry = std::pair<rvt::Time, size_t>;

  void File(size_t user);

  Ledger& ledger_;
  std::vector<User>& users_;
  std::vector<rvt::Time> filed_;  // an entry with any other time is out of date
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> entries_;
  std::vector<size_t> to_review_;
  std::vector<size_t> due_;
};

}  // namespace softrvt::sim
