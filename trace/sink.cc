#include "trace/sink.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <utility>

namespace softrvt::trace {

rvt::Duration WallClock() { return std::chrono::system_clock::now().time_since_epoch(); }

FileSink::FileSink(std::string path, Mode mode)
    : path_(std::move(path)),
      file_(std::fopen(path_.c_str(), mode == Mode::kAppend ? "ae" : "we")) {
  if (file_ == nullptr) Fail();
}

void FileSink::Append(std::string_view head, std::string_view body) {
  for (const std::string_view piece : {head, body}) {
    if (file_ == nullptr || !error_.empty() || piece.empty()) continue;
    if (std::fwrite(piece.data(), piece.size(), 1, file_) != 1) Fail();
  }
}

bool FileSink::Close() {
  if (file_ != nullptr && std::fclose(std::exchange(file_, nullptr)) != 0) Fail();
  return error_.empty();
}

void FileSink::Fail() {
  if (error_.empty()) error_ = "cannot write " + path_ + ": " + std::strerror(errno);
}

void* MapForWriting(const std::string& path, uint64_t offset, size_t bytes) {
  // Growing a file past this limit would raise SIGXFSZ in the program.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes > limit.rlim_cur) {
    errno = EFBIG;
    return nullptr;
  }
  const int fd = open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW);
  if (fd < 0) return nullptr;
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(fd, offset, bytes);
  void* memory = MAP_FAILED;
  if (error == 0) {
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
    error = errno;
  }
  close(fd);
  errno = error;
  return memory == MAP_FAILED ? nullptr : memory;
}

MappedSink::~MappedSink() {
  if (window_ != nullptr) munmap(window_, window_bytes_);
}

void MappedSink::Append(std::string_view head, std::string_view body) {
  const size_t bytes = head.size() + body.size();
  if (failed_ || (size_ + bytes > window_offset_ + window_bytes_ && !MoveWindow(bytes))) return;
  char* to = window_ + (size_ - window_offset_);
  // The head goes in last, so that a record cut short by a kill still reads as zeros.
  std::ranges::copy(body, to + head.size());
  std::atomic_signal_fence(std::memory_order_release);
  std::ranges::copy(head, to);
  size_ += bytes;
}

bool MappedSink::MoveWindow(size_t record_bytes) {
  constexpr size_t kSmallest = 64 << 10, kLargest = 4 << 20;
  const int program_errno = errno;
  if (window_ != nullptr) munmap(window_, window_bytes_);
  window_offset_ = size_ - size_ % getpagesize();
  window_bytes_ = size_ - window_offset_ + record_bytes + std::clamp(size_, kSmallest, kLargest);
  window_ = static_cast<char*>(MapForWriting(path_, window_offset_, window_bytes_));
  failed_ = window_ == nullptr;
  if (failed_) {
    dprintf(STDERR_FILENO, "softrvt: cannot write %s: %m; this recording ends here\n",
            path_.c_str());
  }
  errno = program_errno;
  return !failed_;
}

}  // namespace softrvt::trace
