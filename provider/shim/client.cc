// The provider's side of hooks.h.
#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>

#include "provider/shim/hooks.h"
#include "provider/shim/private_fd.h"

namespace softrvt::shim {

Shim* Find() {
  static Shim* const shim = [] {
    auto* entry = reinterpret_cast<Shim* (*)()>(dlsym(RTLD_DEFAULT, "softrvt_shim"));
    return entry ? entry() : nullptr;
  }();
  return shim;
}

void PrivateFd::Reset(int fd) {
  if (!valid() && fd < 0) return;
  const int saved_errno = errno;
  Shim* shim = Find();
  if (valid() && shim) shim->CloseHidden(fd_);
  if (valid() && !shim) close(get());
  fd_ = fd;
  if (valid() && shim) shim->Hide(fd_);
  errno = saved_errno;
}

}  // namespace softrvt::shim
