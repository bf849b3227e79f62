// A preloaded library that takes an interest in I/O, as librspreload does. It names each call, and
// says whether it came from the provider.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <stdio.h>
#include <string.h>

static int ProviderIsCalling(void) {
  void* frames[8];
  const int depth = backtrace(frames, 8);
  for (int i = 0; i < depth; ++i) {
    Dl_info module;
    if (!dladdr(frames[i], &module)) return 0;
    if (strstr(module.dli_fname, "nosy") || strstr(module.dli_fname, "libsoftrvt-shim")) continue;
    return strstr(module.dli_fname, "libsoftrvt") != NULL;
  }
  return 0;
}

#define WATCH(name)                                                                        \
  __attribute__((visibility("default"))) long name(long a, long b, long c, long d, long e, \
                                                   long f) {                               \
    dprintf(2, "%s: " #name "\n", ProviderIsCalling() ? "provider" : "program");           \
    return ((long (*)(long, ...))dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f);               \
  }

WATCH(socket)
WATCH(socketpair)
WATCH(bind)
WATCH(connect)
WATCH(setsockopt)
WATCH(getsockname)
WATCH(send)
WATCH(sendto)
WATCH(sendmsg)
WATCH(sendmmsg)
WATCH(recvmsg)
WATCH(recvmmsg)
WATCH(close)
WATCH(fcntl)
WATCH(epoll_ctl)
