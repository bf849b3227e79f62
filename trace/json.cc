#include "trace/json.h"

#include <charconv>
#include <iterator>

namespace softrvt::trace {
namespace {

// The length of the multi-byte UTF-8 character that starts `text`, or 0 if none does.
size_t CharacterBytes(std::string_view text) {
  const uint8_t lead = text[0];
  const size_t bytes = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc0 || lead > 0xf7 || text.size() < bytes) return 0;
  uint32_t code = lead & 0x7f >> bytes;
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr uint32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < kSmallest[bytes] || code > 0x10ffff || surrogate ? 0 : bytes;
}

}  // namespace

JsonObject& JsonObject::Json(std::string_view key, std::string_view json) {
  members_.append(members_.empty() ? "\"" : ",\"").append(key).append("\":").append(json);
  return *this;
}

JsonObject& JsonObject::Number(std::string_view key, uint64_t value) {
  char digits[20];
  return Json(key, {digits, std::to_chars(digits, std::end(digits), value).ptr});
}

JsonObject& JsonObject::Text(std::string_view key, std::string_view value) {
  constexpr char kHex[] = "0123456789abcdef";
  Json(key, "\"");
  for (size_t i = 0; i < value.size(); ++i) {
    const uint8_t byte = value[i];
    if (byte == '"' || byte == '\\') {
      members_ += {'\\', value[i]};
    } else if (byte < 0x20) {
      members_ += {'\\', 'u', '0', '0', kHex[byte >> 4], kHex[byte & 15]};
    } else if (byte < 0x80) {
      members_ += value[i];
    } else if (const size_t bytes = CharacterBytes(value.substr(i))) {
      members_ += value.substr(i, bytes);
      i += bytes - 1;
    } else {
      members_ += "\\ufffd";
    }
  }
  members_ += '"';
  return *this;
}

JsonObject& JsonObject::Flag(std::string_view key, bool value) {
  return value ? Json(key, "true") : *this;
}

JsonObject& JsonObject::Object(std::string_view key, const JsonObject& value) {
  return Json(key, value.ToString());
}

}  // namespace softrvt::trace
