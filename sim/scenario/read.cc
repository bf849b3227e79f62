#include <algorithm>
#include <sstream>

#include "bazel/absl_strings.h"
#include "bazel/toml.h"
#include "sim/scenario/fields.h"
#include "sim/scenario/file.h"

namespace softrvt::sim {
namespace {

// An array's elements, or else the node itself.
std::vector<const toml::node*> ItemsOf(const toml::node& node) {
  if (!node.is_array()) return {&node};
  std::vector<const toml::node*> items;
  for (const toml::node& item : *node.as_array()) items.push_back(&item);
  return items;
}

std::string Shown(const toml::node& node) {
  if (node.is_table()) return "a table";
  std::ostringstream text;
  text << toml::node_view(node);
  return text.str();
}

class Reader {
 public:
  Reader(const std::string& file, std::string& error) : file_(file), error_(error) {}

  std::optional<Scenario> Read(const toml::table& root) {
    Scenario scenario;
    std::vector<std::string> tables = {"version", "faults"};
    ForEachTable(scenario, [&](const char* name, auto&) { tables.emplace_back(name); });
    bool good = ReadVersion(root) && ReadFields(root, FieldsOf(scenario), tables);
    ForEachTable(scenario, [&](const char* name, auto& specs) {
      good = good && (!root.contains(name) || ReadTables(name, *root.get(name), specs));
    });
    if (!good || !ReadFaults(root.get("faults"), scenario.faults)) return std::nullopt;
    if (scenario.hosts.empty()) scenario.hosts = {{.name = "a"}, {.name = "b"}};
    if (scenario.pairs.empty()) {
      scenario.pairs = {{.from = scenario.hosts.front().name, .to = scenario.hosts.back().name}};
    }
    if (scenario.work.empty()) {
      Refuse(root, "expected at least one [[work]] table");
    } else if (const std::optional<Flaw> flaw = FindFlaw(scenario)) {
      const toml::node& table = *ItemsOf(*root.get(flaw->table))[flaw->index];
      const toml::node* value = table.as_table()->get(flaw->key);
      Refuse(value ? *value : table, flaw->key + (": expected " + flaw->expected));
    } else {
      return scenario;
    }
    return std::nullopt;
  }

  bool Refuse(const toml::source_region& place, const std::string& message) {
    error_ = absl::StrCat(file_, ":", std::max(place.begin.line, 1U), ": ", message);
    return false;
  }

 private:
  bool Refuse(const toml::node& node, const std::string& message) {
    return Refuse(node.source(), message);
  }

  bool RefuseValue(const std::string& key, const toml::node& node, const std::string& expected) {
    return Refuse(node, key + ": expected " + expected + ", not " + Shown(node));
  }

  bool ReadVersion(const toml::table& root) {
    const std::string ours = std::to_string(kScenarioVersion);
    const toml::node* version = root.get("version");
    if (!version) return Refuse(root, "expected 'version = " + ours + "' before any table");
    return WordOf(*version) == ours ||
           RefuseValue("version", *version, ours + ", the only one that this softrvt reads");
  }

  // The caller reads the keys in `others`.
  bool ReadFields(const toml::table& table, const std::vector<Field>& fields,
                  const std::vector<std::string>& others = {}) {
    for (const auto& [key, node] : table) {
      const auto field = std::ranges::find(fields, key.str(), &Field::key);
      if (field != fields.end()) {
        if (!ReadValue(*field, node)) return RefuseValue(field->key, node, field->expected);
      } else if (std::ranges::find(others, key.str()) == others.end()) {
        std::vector<std::string> known;
        for (const Field& candidate : fields) known.emplace_back(candidate.key);
        known.insert(known.end(), others.begin(), others.end());
        return Refuse(key.source(), absl::StrFormat("unknown key '%s': expected one of %s",
                                                    key.str(), absl::StrJoin(known, ", ")));
      }
    }
    for (const Field& field : fields) {
      if (!field.required || table.contains(field.key)) continue;
      return Refuse(table,
                    absl::StrCat("missing key '", field.key, "': expected ", field.expected));
    }
    return true;
  }

  static bool ReadValue(const Field& field, const toml::node& node) {
    if (node.is_array() && !field.is_list) return false;
    Field::Words words;
    for (const toml::node* item : ItemsOf(node)) {
      const std::optional<std::string> word = WordOf(*item);
      if (!word) return false;
      words.push_back(*word);
    }
    return field.set(words);
  }

  template <typename Spec>
  bool ReadTables(const std::string& name, const toml::node& node, std::vector<Spec>& specs) {
    return std::ranges::all_of(ItemsOf(node), [&](const toml::node* item) {
      return item->is_table() ? ReadTable(*item->as_table(), specs.emplace_back())
                              : RefuseValue(name, *item, "a [[" + name + "]] table");
    });
  }

  template <typename Spec>
  bool ReadTable(const toml::table& table, Spec& spec) {
    return ReadFields(table, FieldsOf(spec));
  }

  bool ReadTable(const toml::table& table, HostSpec& host) {
    if (!ReadFields(table, FieldsOf(host), {"tid"})) return false;
    const toml::node* tid = table.get("tid");
    if (!tid) return true;
    return tid->is_table() ? ReadTable(*tid->as_table(), host.tid)
                           : RefuseValue("tid", *tid, "a [host.tid] table");
  }

  bool ReadFaults(const toml::node* node, net::FaultPlan& faults) {
    if (!node) return true;
    if (!node->is_table()) return Refuse(*node, "faults: expected one [faults] table");
    if (!ReadFields(*node->as_table(), FieldsOf(faults), {"rules"})) return false;
    const toml::node* rules = node->as_table()->get("rules");
    return !rules || std::ranges::all_of(ItemsOf(*rules), [&](const toml::node* item) {
      if (!item->is_string()) return RefuseValue("rules", *item, "a rule such as \"drop 2nd ack\"");
      std::string why;
      return net::ParseFault(item->as_string()->get(), net::RuleScope::kSimulator, faults, why) ||
             Refuse(*item, "rules: " + why);
    });
  }

  const std::string& file_;
  std::string& error_;
};

}  // namespace

std::optional<Scenario> ParseScenario(std::string_view text, const std::string& file,
                                      std::string& error) {
  if (text.find('\0') != text.npos) {
    error = file + ":1: expected UTF-8 text, not UTF-16 or binary data";
    return std::nullopt;
  }
  Reader reader(file, error);
  try {
    return reader.Read(toml::parse(text));
  } catch (const toml::parse_error& failure) {
    reader.Refuse(failure.source(), std::string(failure.description()));
    return std::nullopt;
  }
}

}  // namespace softrvt::sim
