#include "conformance/target/message.h"

#include <sstream>

#include "bazel/absl_strings.h"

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
    const absl::string_view items = absl::string_view(token).substr(equals + 1);
    if (items.empty()) continue;
    for (const absl::string_view item : absl::StrSplit(items, ',')) {
      if (!absl::SimpleAtoi(item, &values.emplace_back())) throw TargetError("a malformed number");
    }
  }
  return message;
}

std::string Message::Format() const {
  std::string line = name_;
  for (const auto& [field, values] : fields_) {
    absl::StrAppend(&line, " ", field, "=", absl::StrJoin(values, ","));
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
