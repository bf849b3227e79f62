// The examples' command lines: ask for each option, then call Finish.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace softrvt::examples {

class Arguments {
 public:
  Arguments(int argc, char** argv) : usage_(argv[0]), words_(argv + 1, argv + argc) {}

  bool Flag(const std::string& name) {
    usage_ += " [" + name + "]";
    return std::erase(words_, name) > 0;
  }

  unsigned Number(const std::string& name, unsigned value) {
    usage_ += " [" + name + " N]";
    const auto at = std::ranges::find(words_, name);
    if (words_.end() - at < 2) return value;
    const char* end = at[1].data() + at[1].size();
    const auto [stop, error] = std::from_chars(at[1].data(), end, value);
    if (error == std::errc() && stop == end) words_.erase(at, at + 2);
    return value;
  }

  void Finish() const {
    if (words_.empty()) return;
    std::fprintf(stderr, "usage: %s\n", usage_.c_str());
    std::exit(2);
  }

 private:
  std::string usage_;
  std::vector<std::string> words_;
};

}  // namespace softrvt::examples
