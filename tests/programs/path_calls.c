// Prints what libc's calls make of the device's directories, for tools_test.py.
#define _GNU_SOURCE
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int Visit(const char* path, const struct stat* status, int type) {
  printf("ftw %s %d\n", path, type == FTW_F && S_ISCHR(status->st_mode));
  return 0;
}

static int VisitWithPlace(const char* path, const struct stat* status, int type, struct FTW* at) {
  printf("nftw %s %s %d %d\n", path, path + at->base, at->level,
         type == FTW_F && S_ISCHR(status->st_mode));
  return 0;
}

int main(void) {
  glob_t found;
  if (glob("/sys/class/infiniband/*/ports/*/state", 0, NULL, &found) != 0) return 1;
  printf("glob %s\n", found.gl_pathv[0]);
  printf("realpath %s\n", realpath("/sys/class//infiniband/softrvt0/ports/../device", NULL));
  return ftw("/dev/infiniband", Visit, 4) || nftw("/dev/infiniband/", VisitWithPlace, 4, 0) ||
         euidaccess("/dev/infiniband/uverbs0", R_OK | W_OK) ||
         openat(open("/sys/class", O_RDONLY), "infiniband", O_RDONLY) < 0;
}
