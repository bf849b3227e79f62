// Plain blocking TCP on loopback. `tcp_stream PORT` checks the bytes that `tcp_stream PORT c`
// sends.
#include <arpa/inet.h>
#include <stdlib.h>
#include <unistd.h>

enum { kBytes = 4 << 20 };
static unsigned char bytes[kBytes];

static unsigned char ByteAt(long offset) { return offset * 7 + offset / 251; }

static int Send(int fd) {
  for (long i = 0; i < kBytes; ++i) bytes[i] = ByteAt(i);
  for (long sent = 0, count; sent < kBytes; sent += count) {
    if ((count = write(fd, bytes + sent, kBytes - sent)) <= 0) return 1;
  }
  return read(fd, bytes, 1) != 1 || close(fd) != 0;
}

static int Check(int fd) {
  for (long taken = 0, count; taken < kBytes; taken += count) {
    if ((count = read(fd, bytes + taken, kBytes - taken)) <= 0) return 1;
  }
  for (long i = 0; i < kBytes; ++i) {
    if (bytes[i] != ByteAt(i)) return 1;
  }
  return write(fd, "", 1) != 1 || read(fd, bytes, 1) > 0;
}

int main(int argc, char** argv) {
  const struct sockaddr_in server = {
      AF_INET, htons(strtol(argv[1], NULL, 10)), {htonl(INADDR_LOOPBACK)}};
  const struct sockaddr* address = (const struct sockaddr*)&server;
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  if (argc > 2) return connect(fd, address, sizeof server) || Send(fd);
  return bind(fd, address, sizeof server) || listen(fd, 1) || Check(accept(fd, NULL, NULL));
}
