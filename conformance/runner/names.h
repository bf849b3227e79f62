// What a script calls the constants of verbs: their own names, without the prefix.
#pragma once

#include "conformance/script/arguments.h"

namespace softrvt::conformance {

extern const Variables kOpcodes, kStatuses, kStates, kEvents, kErrors;
extern const Variables kConstants;  // the variables that every case starts with

uint64_t ValueOf(const Variables& names, const std::string& name);  // throws ScriptError
std::string NameOf(const Variables& names, uint64_t value);

}  // namespace softrvt::conformance
