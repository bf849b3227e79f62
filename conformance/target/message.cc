#include "conformance/target/message.h"

#include <charconv>
#include <sstream>

namespace softrvt::conformance {

Message::Message(std::string name, const std::map<std::string, uint64_t>& fields)
    : name_(std::move(name)) {
  for (const auto& [field, value] : fields) fields_[field] = {value};
}

Message Message::Result(int error, std::map<std::string, uint64_t> fields) {
  fields["errno"] = error;
  return Message("result", fields);
}

Message Message::Parse(const std::string& line) {
  Message message;
  std::istringstream tokens(line);
  tokens >> message.name_;
  for (std::string token; tokens >> token;) {
    const size_t equals = token.find('=');
    if (equals == std::string::npos) throw TargetError("a malformed message");
    std::vector<uint64_t>& values = message.fields_[token.substr(0, equals)];
    std::istringstream items(token.substr(equals + 1));
    for (std::string item; std::getline(items, item, ',');) {
      const char* end = item.data() + item.size();
      const auto parsed = std::from_chars(item.data(), end, values.emplace_back());
      if (parsed.ec != std::errc{} || parsed.ptr != end) throw TargetError("a malformed number");
    }
  }
  return message;
}

std::string Message::Format() const {
  std::string line = name_;
  for (const auto& [field, values] : fields_) {
    line += " " + field + "=";
    for (size_t i = 0; i < values.size(); ++i) line += (i ? "," : "") + std::to_string(values[i]);
  }
  return line;
}

const std::vector<uint64_t>& Message::List(const std::string& field) const {
  const auto found = fields_.find(field);
  if (found == fields_.end()) throw TargetError("`" + name_ + "` lacks `" + field + "`");
  return found->second;
}

uint64_t Message::operator[](const std::string& field) const {
  const std::vector<uint64_t>& values = List(field);
  if (values.size() != 1) throw TargetError("`" + field + "` must be one number");
  return values[0];
}

}  // namespace softrvt::conformance
