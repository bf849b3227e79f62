#include "check/live/call_site.h"

#include <link.h>
#include <unistd.h>
#include <unwind.h>

#include <climits>
#include <cstdlib>
#include <span>
#include <string_view>

namespace softrvt::check {
namespace {

// Unlike dladdr, dl_iterate_phdr does not wait for a dlopen, whose constructors may call verbs.
Frame FrameAt(uintptr_t address) {
  Frame frame{.offset = address};
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t, void* argument) {
        Frame& found = *static_cast<Frame*>(argument);
        const uint64_t offset = found.offset - module->dlpi_addr;
        for (const auto& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
          if (segment.p_type != PT_LOAD || offset - segment.p_vaddr >= segment.p_memsz) continue;
          const char* name = *module->dlpi_name != '\0' ? module->dlpi_name : "/proc/self/exe";
          char path[PATH_MAX];
          found = {.module = realpath(name, path) != nullptr ? path : name, .offset = offset};
          return 1;
        }
        return 0;
      },
      &frame);
  return frame;
}

bool IsTool(std::string_view module) {
  module.remove_prefix(module.rfind('/') + 1);
  return module.starts_with("libsoftrvt") || module.starts_with("libasan.") ||
         module.starts_with("libtsan.");
}

CallSite Walk(bool from_signal) {
  struct State {
    bool skipping;
    CallSite site{};
    size_t depth = 0;
  } state{from_signal};
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* argument) {
        auto& [skipping, site, depth] = *static_cast<State*>(argument);
        int interrupted = 0;
        const uintptr_t address = _Unwind_GetIPInfo(context, &interrupted);
        skipping &= interrupted == 0;
        if (!skipping) site[depth++] = address;
        return depth < site.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &state);
  return state.site;
}

}  // namespace

CallSite Unwind() { return Walk(false); }
CallSite UnwindInterrupted() { return Walk(true); }

std::vector<Frame> Locate(const CallSite& site) {
  std::vector<Frame> frames;
  for (const uintptr_t return_address : site) {
    if (return_address == 0) break;
    Frame frame = FrameAt(return_address - 1);
    if (!frames.empty() || !IsTool(frame.module)) frames.push_back(std::move(frame));
  }
  return frames;
}

}  // namespace softrvt::check
