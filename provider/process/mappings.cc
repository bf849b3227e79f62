#include "provider/process/mappings.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>

namespace softrvt::provider {
namespace {

// PROCMAP_QUERY, which Debian 12's headers lack.
struct MapQuery {
  static constexpr uint64_t kReadable = 1, kWritable = 2, kShared = 8, kCoveringOrNext = 0x10;

  uint64_t size = sizeof(MapQuery);
  uint64_t query_flags = kCoveringOrNext;
  uint64_t address = 0;
  uint64_t begin = 0, end = 0, flags = 0, page_size = 0, offset = 0, inode = 0;
  uint64_t device_and_names[4] = {};
};
constexpr unsigned long kMapQuery = _IOWR('f', 17, MapQuery);

// Empty if the list would not say.
std::optional<bool> Cover(Mappings& mappings, uint64_t start, uint64_t end, bool writable) {
  while (start < end) {
    const std::optional<Mapping> next = mappings.From(start);
    if (mappings.gave_up()) return std::nullopt;
    if (!next || next->begin > start || !next->readable || (writable && !next->writable)) {
      return false;
    }
    start = next->end;
  }
  return true;
}

}  // namespace

Mappings::Mappings(size_t max_lines, Source source)
    : fd_(static_cast<int>(syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC))),
      source_(source),
      lines_left_(max_lines),
      gave_up_(fd_ < 0) {}

Mappings::~Mappings() {
  if (fd_ >= 0) syscall(SYS_close, fd_);
}

std::optional<Mapping> Mappings::From(uint64_t address) {
  if (gave_up_) return std::nullopt;
  if (source_ == Source::kBest) {
    const std::optional<Mapping> found = Query(address);
    if (found || errno == ENOENT) return found;
    source_ = Source::kText;
  }
  for (; lines_left_ > 0; --lines_left_) {
    const std::optional<Mapping> next = ReadLine();
    if (!next || next->end > address) return next;
  }
  gave_up_ = true;
  return std::nullopt;
}

std::optional<Mapping> Mappings::Query(uint64_t address) {
  MapQuery query{.address = address};
  if (ioctl(fd_, kMapQuery, &query) != 0) return std::nullopt;
  return Mapping{.begin = query.begin,
                 .end = query.end,
                 .readable = (query.flags & MapQuery::kReadable) != 0,
                 .writable = (query.flags & MapQuery::kWritable) != 0,
                 .shared = (query.flags & MapQuery::kShared) != 0,
                 .inode = query.inode};
}

std::optional<Mapping> Mappings::ReadLine() {
  char line[128] = {};  // enough for all but the name
  for (size_t length = 0;;) {
    if (text_used_ == text_size_) {
      const long size = syscall(SYS_read, fd_, text_.data(), text_.size());
      if (size <= 0) return std::nullopt;
      text_size_ = size;
      text_used_ = 0;
    }
    const char next = text_[text_used_++];
    if (next == '\n') break;
    if (length + 1 < sizeof line) line[length++] = next;
  }
  Mapping mapping;
  char rights[5] = {};
  std::sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %*s %*s %" SCNu64, &mapping.begin, &mapping.end,
              rights, &mapping.inode);
  mapping.readable = rights[0] == 'r';
  mapping.writable = rights[1] == 'w';
  mapping.shared = rights[3] == 's';
  return mapping;
}

bool IsAccessible(uint64_t address, uint64_t length, bool writable) {
  if (length == 0) return true;
  const uint64_t end = address + length;
  if (end < address) return false;
  const uint64_t start = address - address % getpagesize();
  void* const pages = reinterpret_cast<void*>(start);
  const auto populate = [&] {
    return madvise(pages, end - start, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
  };
  const auto look_up = [&](size_t max_lines) {
    Mappings mappings(max_lines);
    return Cover(mappings, start, end, writable);
  };

  // Faulting a small range in is quickest. A large one may be sparse and is better left so, unless
  // reading the list would cost more than pinning does on an adapter.
  constexpr uint64_t kSmallBytes = 256 << 10;
  constexpr uint64_t kBytesPerLine = 16 << 10;
  std::optional<bool> covered;
  if (length > kSmallBytes) covered = look_up(length / kBytesPerLine);
  if (!covered && populate()) return true;
  if (!covered) covered = look_up(SIZE_MAX);
  return covered ? *covered : msync(pages, end - start, MS_ASYNC) == 0;
}

}  // namespace softrvt::provider
