#pragma once

#include <cstdint>
#include <optional>
#include <queue>
#include <string_view>
#include <vector>

namespace softrvt::trace {

struct TimedRecord {
  uint64_t time = 0;
  std::string_view bytes;
};

// Gives `emit` the records of all `parts` by time, keeping the order within each part. `first`
// returns the record that starts a string_view, or nothing where the whole records end.
template <typename First, typename Emit>
void MergeByTime(std::vector<std::string_view> parts, First first, Emit emit) {
  using Next = std::pair<uint64_t, size_t>;  // the time of a part's next record, and the part
  std::priority_queue<Next, std::vector<Next>, std::greater<>> queue;
  const auto enqueue = [&](size_t part) {
    if (const std::optional<TimedRecord> record = first(parts[part])) {
      queue.emplace(record->time, part);
    }
  };
  for (size_t part = 0; part < parts.size(); ++part) enqueue(part);
  while (!queue.empty()) {
    const size_t part = queue.top().second;
    queue.pop();
    const std::string_view record = first(parts[part])->bytes;
    emit(record);
    parts[part].remove_prefix(record.size());
    enqueue(part);
  }
}

}  // namespace softrvt::trace
