// NETLINK_RDMA sockets. If the kernel's answered, even with no devices, libibverbs would never look
// in sysfs, so it is refused one. iproute2's `rdma` knows no other way, and is given our own. It is
// told apart by libmnl, which rdma-core does not use.
#include <dlfcn.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "provider/shim/interpose.h"
#include "provider/shim/nldev.h"

namespace {

// A socket of another netlink family stands in, and serves every call but sending and receiving.
// One is kept for each descriptor number that has ever been used.
struct Conversation {
  int fd;
  Conversation* next;
  ino_t inode;
  char* reply;  // whole messages
  size_t reply_bytes;
  size_t taken;
};

std::atomic<Conversation*> conversations;
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;  // for adding one

ssize_t Fail(int error) {
  errno = error;
  return -1;
}

ino_t InodeOf(int fd) {
  struct stat status = {};
  fstat(fd, &status);
  return status.st_ino;
}

Conversation* FindByNumber(int fd) {
  Conversation* each = conversations;
  while (each && each->fd != fd) each = each->next;
  return each;
}

Conversation* Find(int fd) {
  Conversation* found = FindByNumber(fd);
  return found && found->inode == InodeOf(fd) ? found : nullptr;
}

void DropReply(Conversation& conversation) {
  free(conversation.reply);
  conversation.reply = nullptr;
  conversation.reply_bytes = conversation.taken = 0;
}

bool Begin(int fd) {
  Conversation* conversation = FindByNumber(fd);
  if (!conversation) {
    conversation = static_cast<Conversation*>(malloc(sizeof(Conversation)));
    if (!conversation) return false;
    pthread_mutex_lock(&mutex);
    *conversation = {.fd = fd, .next = conversations};
    conversations = conversation;
    pthread_mutex_unlock(&mutex);
  }
  DropReply(*conversation);
  conversation->inode = InodeOf(fd);
  return true;
}

bool IsInLibmnl(const void* code) {
  Dl_info object;
  return dladdr(code, &object) && strstr(object.dli_fname, "/libmnl.");
}

ssize_t Ask(Conversation& conversation, const void* bytes, size_t count) {
  const auto* request = static_cast<const nlmsghdr*>(bytes);
  if (!request || count < sizeof *request || request->nlmsg_len < sizeof *request ||
      request->nlmsg_len > count) {
    return Fail(EINVAL);
  }
  sockaddr_nl own = {};
  socklen_t size = sizeof own;
  getsockname(conversation.fd, reinterpret_cast<sockaddr*>(&own), &size);
  DropReply(conversation);
  FILE* reply = open_memstream(&conversation.reply, &conversation.reply_bytes);
  if (!reply) return -1;
  softrvt::shim::AnswerNldev(*request, own.nl_pid, reply);
  const bool failed = ferror(reply);
  if (fclose(reply) == 0 && !failed) return static_cast<ssize_t>(count);
  DropReply(conversation);
  return Fail(ENOMEM);
}

ssize_t TakeMessage(Conversation& conversation, msghdr& into, int flags) {
  if (into.msg_iovlen != 1) return Fail(EINVAL);
  const char* message = conversation.reply + conversation.taken;
  const size_t length = reinterpret_cast<const nlmsghdr*>(message)->nlmsg_len;
  const size_t fitting = std::min(length, into.msg_iov->iov_len);
  memcpy(into.msg_iov->iov_base, message, fitting);
  into.msg_flags = fitting < length ? MSG_TRUNC : 0;
  into.msg_controllen = 0;
  if (into.msg_name) {
    const sockaddr_nl kernel = {.nl_family = AF_NETLINK};
    memcpy(into.msg_name, &kernel, std::min<size_t>(into.msg_namelen, sizeof kernel));
    into.msg_namelen = sizeof kernel;
  }
  if (!(flags & MSG_PEEK)) conversation.taken += length;
  if (conversation.taken == conversation.reply_bytes) DropReply(conversation);
  return static_cast<ssize_t>(flags & MSG_TRUNC ? length : fitting);
}

}  // namespace

INTERPOSE(int, socket, int family, int type, int protocol) {
  if (family != AF_NETLINK || protocol != NETLINK_RDMA) return NEXT(socket)(family, type, protocol);
  if (!IsInLibmnl(__builtin_return_address(0))) return static_cast<int>(Fail(EPROTONOSUPPORT));
  const int fd = NEXT(socket)(family, type, NETLINK_ROUTE);
  if (fd < 0 || Begin(fd)) return fd;
  close(fd);
  return static_cast<int>(Fail(ENOMEM));
}

INTERPOSE(ssize_t, sendto, int fd, const void* bytes, size_t count, int flags, const sockaddr* to,
          socklen_t size) {
  Conversation* conversation = Find(fd);
  return conversation ? Ask(*conversation, bytes, count)
                      : NEXT(sendto)(fd, bytes, count, flags, to, size);
}

INTERPOSE(ssize_t, recvmsg, int fd, msghdr* into, int flags) {
  Conversation* conversation = Find(fd);
  return conversation && conversation->reply_bytes > 0 ? TakeMessage(*conversation, *into, flags)
                                                       : NEXT(recvmsg)(fd, into, flags);
}
