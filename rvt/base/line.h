#pragma once

namespace softrvt::rvt {

// A place in a Line. It leaves when it is destroyed, so a line never holds a dead member.
class Place {
 public:
  Place() = default;
  Place(const Place&) = delete;
  Place& operator=(const Place&) = delete;
  ~Place() { LeaveLine(); }

  bool in_line() const { return next_ != this; }
  void LeaveLine() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  template <typename>
  friend class Line;

  Place* previous_ = this;
  Place* next_ = this;
};

// A first-come queue of objects derived from Place. It never allocates.
template <typename T>
class Line {
 public:
  bool empty() const { return !ends_.in_line(); }
  T& front() const { return static_cast<T&>(*ends_.next_); }

  // A member that is in line already keeps its place.
  void Join(T& member) {
    Place& place = member;
    if (place.in_line()) return;
    place.previous_ = ends_.previous_;
    place.next_ = &ends_;
    ends_.previous_->next_ = &place;
    ends_.previous_ = &place;
  }

  unsigned CountMembers() const {
    unsigned count = 0;
    for (const Place* place = ends_.next_; place != &ends_; place = place->next_) ++count;
    return count;
  }

 private:
  Place ends_;
};

}  // namespace softrvt::rvt
