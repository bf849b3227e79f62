// Stands in for a user's own LD_PRELOAD library, which wraps a call that the shim wraps too.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

__attribute__((visibility("default"))) int close(int fd) {
  fputs("spy saw close\n", stderr);
  int (*next)(int) = dlsym(RTLD_NEXT, "close");
  return next(fd);
}
