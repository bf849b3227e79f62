// The trace reader, and everything that draws what it accepts.
#include <sstream>

#include "tests/fuzz/fuzz.h"
#include "trace/view/ladder.h"
#include "trace/view/reader.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace softrvt::trace;
  using softrvt::fuzz::Check;
  std::istringstream input{std::string(softrvt::fuzz::TextOf(data, size))};
  Reader reader;
  const std::string error = reader.Read(input, "input");
  Check(error.empty() || error.starts_with("input:"), "an error names the file");
  if (!error.empty()) return 0;

  std::ostringstream text, page, empty_page;
  const Ladder ladder = BuildLadder(reader.trace(), {});
  PrintText(ladder, text);
  PrintText(BuildLadder(reader.trace(), {.follow = WorkFilter{.cid = 2}}), text);
  Check(text.view().find('\x1b') == std::string::npos, "a trace cannot steer the terminal");
  PrintHtml(ladder, "", page);
  static const auto kTags =
      (PrintHtml({}, "", empty_page), std::ranges::count(empty_page.view(), '<'));
  Check(std::ranges::count(page.view(), '<') == kTags, "a trace adds no markup to the page");
  return 0;
}
