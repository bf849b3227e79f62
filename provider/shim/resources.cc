#include "provider/shim/resources.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace softrvt::shim {
namespace {

constexpr timeval kPatience = {.tv_sec = 5};

int Connect(int folder, const char* name) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%.16s", folder, name);
  const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (connect(fd, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) return fd;
  close(fd);
  return -1;
}

int ReceiveFile(int socket) {
  fcntl(socket, F_SETFL, 0);
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &kPatience, sizeof kPatience);
  char byte = 0;
  iovec piece = {&byte, 1};
  alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))];
  msghdr message = {nullptr, 0, &piece, 1, control, sizeof control};
  errno = 0;
  int file = -1;
  if (TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) != 1) return -1;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message))
    memcpy(&file, CMSG_DATA(rights), sizeof file);
  return file;
}

void VisitFile(int file, ResourceVisitor& visitor) {
  const size_t size = lseek(file, 0, SEEK_END);
  void* const memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (memory == MAP_FAILED) return;  // it is empty
  const auto* const bytes = static_cast<const uint8_t*>(memory);
  for (size_t offset = 0; offset + sizeof(topology::Record) <= size;) {
    const auto& record = *reinterpret_cast<const topology::Record*>(bytes + offset);
    offset += sizeof record;
    if (record.attribute_bytes > size - offset) break;
    visitor.Visit(record, bytes + offset);
    offset += record.attribute_bytes;
  }
  munmap(memory, size);
}

void VisitProcess(int folder, const char* pid, ResourceVisitor& visitor) {
  const int socket = Connect(folder, pid);
  if (socket < 0) return;  // it has died
  if (const int file = ReceiveFile(socket); file >= 0) {
    VisitFile(file, visitor);
    close(file);
  } else if (errno != ECONNRESET) {
    fprintf(stderr, "softrvt: process %s does not answer, so its resources are left out\n", pid);
  }
  close(socket);
}

}  // namespace

void VisitResources(ResourceVisitor& visitor) {
  const char* root = getenv("SYSFS_PATH");
  if (!root) return;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", root, topology::kLiveFolder);
  const int folder = open(path, O_PATH | O_CLOEXEC);
  dirent** entries = nullptr;
  const int count = scandir(path, &entries, nullptr, versionsort);
  for (int i = 0; i < count; ++i) {
    if (isdigit(entries[i]->d_name[0])) VisitProcess(folder, entries[i]->d_name, visitor);
    free(entries[i]);
  }
  free(static_cast<void*>(entries));
  close(folder);
}

}  // namespace softrvt::shim
