// The mappings of this process. Nothing here allocates or is a cancellation point.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace softrvt::provider {

struct Mapping {
  uint64_t begin = 0;
  uint64_t end = 0;
  bool readable = false;
  bool writable = false;
  bool shared = false;
  uint64_t inode = 0;

  friend bool operator==(const Mapping&, const Mapping&) = default;
};

// Linux 6.11 and later answer a query for one address. Before that, the list has to be read from
// its start, as text.
class Mappings {
 public:
  enum class Source { kBest, kText };

  explicit Mappings(size_t max_lines = SIZE_MAX, Source source = Source::kBest);
  Mappings(const Mappings&) = delete;
  Mappings& operator=(const Mappings&) = delete;
  ~Mappings();

  // The mapping that holds `address`, or else the next. Each call must ask beyond the last answer.
  std::optional<Mapping> From(uint64_t address);
  // Whether From found nothing because the list cannot be read, or has too many lines.
  bool gave_up() const { return gave_up_; }

 private:
  std::optional<Mapping> Query(uint64_t address);
  std::optional<Mapping> ReadLine();

  int fd_;
  Source source_;
  size_t lines_left_;
  bool gave_up_;
  std::array<char, 1024> text_;
  size_t text_used_ = 0;
  size_t text_size_ = 0;
};

// Whether the whole range is mapped with these rights, as pinning it would require.
bool IsAccessible(uint64_t address, uint64_t length, bool writable);

}  // namespace softrvt::provider
