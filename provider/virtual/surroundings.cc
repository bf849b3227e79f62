#include "provider/virtual/surroundings.h"

#include <dirent.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "provider/shim/hooks.h"

namespace softrvt::provider {
namespace {

std::vector<int> NumberedEntries(const char* directory) {
  std::vector<int> numbers;
  DIR* stream = opendir(directory);
  if (stream == nullptr) return numbers;
  while (const dirent* entry = readdir(stream)) {
    if (entry->d_name[0] != '.') numbers.push_back(std::atoi(entry->d_name));
  }
  closedir(stream);
  return numbers;
}

// Empty if `fd` is no epoll descriptor.
std::vector<int> EpollMembers(int fd) {
  std::vector<int> members;
  std::FILE* info = std::fopen(("/proc/self/fdinfo/" + std::to_string(fd)).c_str(), "re");
  if (info == nullptr) return members;
  char line[256];
  for (int member = 0; std::fgets(line, sizeof line, info);) {
    if (std::sscanf(line, "tfd: %d", &member) == 1) members.push_back(member);
  }
  std::fclose(info);
  return members;
}

void Note(int fd, int depth, Watched& watched) {
  constexpr int kDeepestEpoll = 5;  // the kernel's limit
  if (shim::Find()->FileOf(fd)) {
    watched.ours = true;
    return;
  }
  const std::vector<int> members = depth < kDeepestEpoll ? EpollMembers(fd) : std::vector<int>();
  watched.foreign |= members.empty();
  for (const int member : members) Note(member, depth + 1, watched);
}

bool IsTcpConnection(int fd) {
  int protocol = 0;
  sockaddr_storage peer;
  socklen_t protocol_size = sizeof protocol, peer_size = sizeof peer;
  return fd > STDERR_FILENO &&
         getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &protocol_size) == 0 &&
         protocol == IPPROTO_TCP &&
         getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &peer_size) == 0;
}

}  // namespace

Watched Classify(std::span<const pollfd> descriptors) {
  Watched watched;
  for (const pollfd& descriptor : descriptors) {
    if (descriptor.fd >= 0) Note(descriptor.fd, 0, watched);
  }
  return watched;
}

// Without /proc there is no telling, and it is safer to wait than to accuse.
bool HasOtherThreads() { return NumberedEntries("/proc/self/task").size() != 1; }

bool HasTcpConnection() {
  return std::ranges::any_of(NumberedEntries("/proc/self/fd"), IsTcpConnection);
}

}  // namespace softrvt::provider
