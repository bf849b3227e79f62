#include "replay/guest/calls/stand_in.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "replay/guest/call.h"
#include "replay/guest/text.h"

namespace softrvt::replay {
namespace {

void WriteUptime(Text text) {
  const Nanos hundredths = (kUptimeAtStart + ReadClock()) / (10 * kMillisecond);
  (text.Number(hundredths / 100) << ".").Number(hundredths / 10 % 10).Number(hundredths % 10);
  text << " 0.00\n";  // the time spent idle
}

void WriteUuid(Text text) {
  net::Random& random = Self().entropy;
  for (const char place : std::string_view("xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx\n")) {
    if (place == 'x' || place == 'y') {
      text.Number(place == 'x' ? random.Below(16) : 8 + random.Below(4), 16);
    } else {
      text << std::string_view(&place, 1);
    }
  }
}

}  // namespace

std::optional<long> OpenStandIn(const char* path, int flags) {
  const std::string_view name = path;
  const auto write = name == "/proc/uptime"                   ? WriteUptime
                     : name == "/proc/sys/kernel/random/uuid" ? WriteUuid
                                                              : nullptr;
  if (!write || (flags & O_ACCMODE) != O_RDONLY) return std::nullopt;
  std::array<char, 64> contents;
  write(Text(contents));
  const long fd = Kernel(SYS_memfd_create, path, flags & O_CLOEXEC ? MFD_CLOEXEC : 0);
  Kernel(SYS_pwrite64, fd, contents.data(), std::string_view(contents.data()).size(), 0);
  return fd;
}

}  // namespace softrvt::replay
