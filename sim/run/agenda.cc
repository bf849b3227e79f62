#include "sim/run/agenda.h"

#include <algorithm>
#include <utility>

#include "sim/run/user.h"

namespace softrvt::sim {
namespace {

void SortAndDropRepeats(std::vector<size_t>& users) {
  std::ranges::sort(users);
  users.erase(std::unique(users.begin(), users.end()), users.end());
}

}  // namespace

Agenda::Agenda(Ledger& ledger, std::vector<User>& users)
    : ledger_(ledger), users_(users), filed_(ledger.ends().size(), rvt::kNever) {}

void Agenda::Review(const End& end) { to_review_.push_back(&end - ledger_.ends().data()); }

void Agenda::OnPolled(const rvt::Completion& completion) {
  if (const End* end = ledger_.EndOf(completion.qpn)) Review(*end);
}

void Agenda::File(size_t user) {
  const rvt::Time time = users_[user].NextAction();
  if (std::exchange(filed_[user], time) != time && time != rvt::kNever)
    entries_.emplace(time, user);
}

rvt::Time Agenda::NextAction() {
  SortAndDropRepeats(to_review_);
  for (const size_t user : to_review_) File(user);
  std::erase_if(to_review_, [this](size_t user) { return !users_[user].waits_for_others(); });

  for (; !entries_.empty(); entries_.pop()) {
    const auto [time, user] = entries_.top();
    if (filed_[user] == time) File(user);  // it may have closed its QP since
    if (entries_.top().first == filed_[entries_.top().second]) return entries_.top().first;
  }
  return rvt::kNever;
}

void Agenda::LetUsersAct() {
  due_.clear();
  due_.swap(to_review_);
  for (; !entries_.empty() && entries_.top().first <= ledger_.now(); entries_.pop()) {
    const size_t user = entries_.top().second;
    due_.push_back(user);
    filed_[user] = rvt::kNever;
  }
  SortAndDropRepeats(due_);
  for (const size_t user : due_) {
    if (users_[user].NextAction() <= ledger_.now()) users_[user].Act();
    to_review_.push_back(user);
  }
}

}  // namespace softrvt::sim
