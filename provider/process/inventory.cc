#include "provider/process/inventory.h"

#include <fcntl.h>
#include <rdma/rdma_netlink.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <new>
#include <utility>

namespace softrvt::provider {
namespace {

// Passing a file never waits for the reader, however much there is to tell.
void PassAsFile(int socket, const std::string& bytes) {
  const shim::PrivateFd file(memfd_create("softrvt-resources", MFD_CLOEXEC));
  if (write(file.get(), bytes.data(), bytes.size()) != static_cast<ssize_t>(bytes.size())) return;
  char byte = 0;
  iovec piece = {&byte, 1};
  alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))] = {};
  const msghdr message = {nullptr, 0, &piece, 1, control, sizeof control};
  cmsghdr* rights = CMSG_FIRSTHDR(&message);
  *rights = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  const int fd = file.get();
  std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

void Inventory::Add(Source& source) {
  sources_.push_back(&source);
  if (!socket_.valid() && !folder_.empty()) Listen();
}

// A process that cannot be asked works as well as any other, so failures here are not reported.
void Inventory::Listen() {
  const std::string path = folder_ + "/" + std::to_string(getpid());
  unlink(path.c_str());  // from before an exec
  // The folder's own path may be too long for a socket's address.
  const shim::PrivateFd folder(open(folder_.c_str(), O_PATH | O_CLOEXEC));
  sockaddr_un address = {.sun_family = AF_UNIX};
  std::snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%d", folder.get(),
                getpid());
  socket_.Reset(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      listen(socket_.get(), SOMAXCONN) != 0 ||
      process_.scheduler().Watch(socket_.get(), Scheduler::Trigger::kEdge, [this] { Answer(); })) {
    return socket_.Reset(-1);
  }
  process_.AtExit([path] { unlink(path.c_str()); });
}

void Inventory::Answer() {
  for (shim::PrivateFd reader;;) {
    reader.Reset(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!reader.valid()) return;
    try {
      for (Source* source : sources_) source->AddTo(*this);
      PassAsFile(reader.get(), std::exchange(records_, {}));
    } catch (const std::bad_alloc&) {
      records_ = {};  // the reader gets no file, and says so
    }
  }
}

uint32_t Inventory::NumberOf(Device& device, topology::Listed kind, uint32_t& number) {
  if (number == 0) number = device.counters().NextNumber(kind);
  return number;
}

void Inventory::List(Device& device, topology::Listed kind, uint32_t& number,
                     shim::Attributes& attributes) {
  attributes.Put32(RDMA_NLDEV_ATTR_RES_PID, getpid());
  const topology::Record record = {kind, static_cast<uint32_t>(device.index()),
                                   NumberOf(device, kind, number), attributes.size()};
  records_.append(reinterpret_cast<const char*>(&record), sizeof record);
  records_.append(reinterpret_cast<const char*>(attributes.data()), attributes.size());
}

}  // namespace softrvt::provider
