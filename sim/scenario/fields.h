// The keys of a scenario file. Reading, writing and shrinking all go through this one list.
#pragma once

#include <functional>

#include "sim/scenario/scenario.h"

namespace softrvt::sim {

// Refers to a member of the object that it was made for.
struct Field {
  using Words = std::vector<std::string>;  // one, unless it is a list

  const char* key;
  std::string expected;
  std::function<Words()> get;
  std::function<bool(const Words&)> set;  // false, and no change, for a wrong value
  bool is_text = false;                   // quoted even if it looks like a number
  bool is_list = false;
  bool required = false;
};

std::vector<Field> FieldsOf(Scenario& scenario);  // those outside any table
std::vector<Field> FieldsOf(HostSpec& host);
std::vector<Field> FieldsOf(tid::Config& tid);
std::vector<Field> FieldsOf(PairSpec& pair);
std::vector<Field> FieldsOf(WorkSpec& work);
std::vector<Field> FieldsOf(EventSpec& event);
std::vector<Field> FieldsOf(LinkSpec& link);
std::vector<Field> FieldsOf(PartitionSpec& partition);
std::vector<Field> FieldsOf(net::FaultPlan& faults);  // all but the rules

// Calls `visit(name, specs)` for each array of tables, in the order of a file.
template <typename Visit>
void ForEachTable(Scenario& scenario, Visit visit) {
  visit("host", scenario.hosts);
  visit("link", scenario.links);
  visit("qp", scenario.pairs);
  visit("work", scenario.work);
  visit("event", scenario.events);
  visit("partition", scenario.partitions);
}

}  // namespace softrvt::sim
