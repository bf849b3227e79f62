#pragma once

namespace softrvt::cli {

inline constexpr char kVersion[] = "0.1.0";

}  // namespace softrvt::cli
