#include "provider/shim/counters.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>

#include "topology/live.h"

namespace softrvt::shim {
namespace {

int Fail(int error) {
  errno = error;
  return -1;
}

bool Resolve(int at, const char* path, char (&resolved)[PATH_MAX]) {
  const int fd = openat(at, path, O_PATH | O_CLOEXEC);
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  const ssize_t length = readlink(link, resolved, sizeof resolved - 1);
  close(fd);
  resolved[length < 0 ? 0 : length] = '\0';
  return length > 0;
}

bool Sum(const char* tallies_file, const topology::CounterFile& counter, unsigned long& sum) {
  constexpr size_t kBytes = sizeof(topology::Tallies);
  const int fd = open(tallies_file, O_RDONLY | O_CLOEXEC);
  void* const memory = lseek(fd, 0, SEEK_END) == kBytes
                           ? mmap(nullptr, kBytes, PROT_READ, MAP_SHARED, fd, 0)
                           : MAP_FAILED;
  close(fd);
  if (memory == MAP_FAILED) return false;
  const auto& tallies = *static_cast<const topology::Tallies*>(memory);
  sum = tallies.Sum(counter.first) + tallies.Sum(counter.second);
  munmap(memory, kBytes);
  return true;
}

// `path` is ROOT/class/infiniband/DEVICE/ports/1/COUNTER, and is overwritten.
bool ReadCounter(char* path, unsigned long& value) {
  constexpr char kClass[] = "/class/infiniband/";
  char* root_end = nullptr;
  for (char* next = path; (next = strstr(next, kClass)); ++next) root_end = next;
  char device[32], name[64];
  if (!root_end || sscanf(root_end + strlen(kClass), "%31[^/]/ports/1/%63s", device, name) != 2) {
    return false;
  }
  snprintf(root_end, strlen(root_end), "/%s/%s", topology::kLiveFolder, device);
  for (const topology::CounterFile& counter : topology::kCounterFiles) {
    if (strcmp(counter.path, name) == 0) return Sum(path, counter, value);
  }
  return false;
}

}  // namespace

int OpenCounter(int at, const char* path, int flags) {
  if ((flags & O_ACCMODE) != O_RDONLY) return Fail(EACCES);
  char resolved[PATH_MAX];
  unsigned long value = 0;
  if (!Resolve(at, path, resolved) || !ReadCounter(resolved, value)) return Fail(ENODEV);
  const int fd = memfd_create("softrvt-counter", flags & O_CLOEXEC ? MFD_CLOEXEC : 0);
  if (fd < 0) return -1;
  char text[24];
  const int length = snprintf(text, sizeof text, "%lu\n", value);
  if (pwrite(fd, text, length, 0) == length && fchmod(fd, 0444) == 0) return fd;
  close(fd);
  return Fail(EIO);
}

}  // namespace softrvt::shim
