// Text for a library that can call neither malloc nor printf.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

namespace softrvt::replay {

// Fills a buffer, which always ends with a NUL. What does not fit is left out.
class Text {
 public:
  explicit Text(std::span<char> buffer) : rest_(buffer) { rest_[0] = '\0'; }

  Text& operator<<(std::string_view text) {
    const size_t size = std::min(text.size(), rest_.size() - 1);
    std::copy_n(text.data(), size, rest_.data());
    rest_ = rest_.subspan(size);
    rest_[0] = '\0';
    return *this;
  }

  Text& Number(uint64_t number, unsigned base = 10) {
    char digits[20];
    char* first = std::end(digits);
    do {
      *--first = "0123456789abcdef"[number % base];
    } while (number /= base);
    return *this << std::string_view(first, std::end(digits));
  }

 private:
  std::span<char> rest_;
};

}  // namespace softrvt::replay
