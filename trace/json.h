// Writes JSON objects. The loaded libraries can link no JSON library, and only ever write.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace softrvt::trace {

class JsonObject {
 public:
  JsonObject& Number(std::string_view key, uint64_t value);
  // Bytes that are not UTF-8 become U+FFFD.
  JsonObject& Text(std::string_view key, std::string_view value);
  JsonObject& Flag(std::string_view key, bool value);  // left out when false
  JsonObject& Object(std::string_view key, const JsonObject& value);
  JsonObject& Json(std::string_view key, std::string_view json);

  std::string ToString() const { return "{" + members_ + "}"; }
  std::string_view members() const { return members_; }  // without the braces
  void Clear() { members_.clear(); }

 private:
  std::string members_;
};

}  // namespace softrvt::trace
