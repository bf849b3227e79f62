#pragma once

#include <unordered_map>

namespace softrvt::rvt {

// A hash table that remembers what it last found, since packets in a row mostly name the same QP
// and the same key. Its values never move.
template <typename Key, typename Value>
class Table {
 public:
  Value* Find(Key key) {
    if (recent_ == nullptr || recent_->first != key) {
      const auto found = entries_.find(key);
      if (found == entries_.end()) return nullptr;
      recent_ = &*found;
    }
    return &recent_->second;
  }
  Value& Add(Key key, Value value) { return entries_[key] = std::move(value); }
  void Erase(Key key) {
    recent_ = nullptr;
    entries_.erase(key);
  }

  const std::unordered_map<Key, Value>& entries() const { return entries_; }

 private:
  std::unordered_map<Key, Value> entries_;
  std::pair<const Key, Value>* recent_ = nullptr;
};

}  // namespace softrvt::rvt
