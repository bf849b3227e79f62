// Results, for a person to read or as JSON.
#pragma once

#include "sim/search/explore.h"
#include "sim/search/sweep.h"
#include "trace/json.h"

namespace softrvt::sim {

// Each is whole lines.
std::string Describe(const Violation& violation);
std::string Describe(const Outcome& outcome);
std::string Describe(const SweepResult& result);
std::string Describe(const ExploreResult& result);
std::string DescribeSize(const Scenario& scenario);  // "2 requests and 1 fault"

void AddToJson(const Violation& violation, trace::JsonObject& json);
void AddToJson(const Outcome& outcome, trace::JsonObject& json);
void AddToJson(const SweepResult& result, trace::JsonObject& json);
void AddToJson(const ExploreResult& result, trace::JsonObject& json);

}  // namespace softrvt::sim
