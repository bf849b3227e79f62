#include "provider/device/notice_board.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

namespace softrvt::provider {
namespace {

NoticeBoard::Subject SubjectOf(uint64_t notice) {
  return notice % 2 == 0 ? NoticeBoard::Subject::kBindings : NoticeBoard::Subject(notice % 4);
}

}  // namespace

int NoticeBoard::Open() {
  if (file_.valid()) return 0;
  file_.Reset(path_.empty() ? memfd_create("softrvt-notices", MFD_CLOEXEC)
                            : open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  return file_.valid() ? 0 : errno;
}

int NoticeBoard::Post(uint64_t notice) { return SetLock(notice, F_RDLCK); }
void NoticeBoard::Withdraw(uint64_t notice) { SetLock(notice, F_UNLCK); }

int NoticeBoard::SetLock(uint64_t notice, short type) {
  flock lock = {.l_type = type, .l_start = static_cast<off_t>(notice), .l_len = 1};
  return fcntl(file_.get(), F_OFD_SETLK, &lock) == 0 ? 0 : errno;
}

// F_GETLK, unlike F_OFD_GETLK, shows our own locks too.
std::vector<uint64_t> NoticeBoard::Read(uint64_t like, int free_bits) const {
  std::vector<uint64_t> notices;
  const auto first = static_cast<off_t>(like >> free_bits << free_bits);
  std::vector<std::pair<off_t, off_t>> ranges = {{first, (off_t{1} << free_bits) - 1}};
  while (!ranges.empty()) {
    const auto [start, length] = ranges.back();
    ranges.pop_back();
    flock lock = {.l_type = F_WRLCK, .l_start = start, .l_len = length};
    if (length == 0 || fcntl(file_.get(), F_GETLK, &lock) != 0) continue;
    if (lock.l_type == F_UNLCK || lock.l_len != 1) continue;
    if (SubjectOf(lock.l_start) == subject_) notices.push_back(lock.l_start);
    ranges.emplace_back(start, lock.l_start - start);
    ranges.emplace_back(lock.l_start + 1, start + length - lock.l_start - 1);
  }
  std::ranges::sort(notices);
  return notices;
}

}  // namespace softrvt::provider
