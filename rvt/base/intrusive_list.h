#pragma once

#include "rvt/invariant.h"

namespace softrvt::rvt {

// It unlinks itself when it is destroyed, so a list never holds a dead member.
class ListNode {
 public:
  ListNode() = default;
  ListNode(const ListNode&) = delete;
  ListNode& operator=(const ListNode&) = delete;
  ~ListNode() { Unlink(); }

  bool linked() const { return next_ != this; }
  void Unlink() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  template <typename>
  friend class IntrusiveList;

  ListNode* previous_ = this;
  ListNode* next_ = this;
};

// A FIFO of objects derived from ListNode. It never allocates.
template <typename T>
class IntrusiveList {
 public:
  bool empty() const { return !head_.linked(); }
  T& front() const {
    SOFTRVT_INVARIANT(!empty());
    return static_cast<T&>(*head_.next_);
  }

  // A member that is linked already keeps its position.
  void PushBack(T& member) {
    ListNode& node = member;
    if (node.linked()) return;
    node.previous_ = head_.previous_;
    node.next_ = &head_;
    head_.previous_->next_ = &node;
    head_.previous_ = &node;
  }

  unsigned CountMembers() const {
    unsigned count = 0;
    for (const ListNode* node = head_.next_; node != &head_; node = node->next_) ++count;
    return count;
  }

 private:
  ListNode head_;
};

}  // namespace softrvt::rvt
