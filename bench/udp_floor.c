// What the kernel's loopback can carry with no transport on top: the limit that the engine is
// measured against. Two processes, one on each of CPUs 0 and 1, both busy-polling.
//
// Prints one "name value" line a figure. Stream figures count payload that the receiver got.
// To stand beside another measurement, --glance takes only udp_4k_gso_gbit, briefly, and --ping
// only udp_half_rtt_us.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/udp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { kFraming = 16, kMaxBatch = 32, kSlot = 65536, kPings = 50000 };  // kFraming: BTH + ICRC
static double stream_seconds = 1.0;

struct Progress {
  _Atomic long received;  // packets
  _Atomic int done;
};

static void Check(int ok, const char* what) {
  if (ok) return;
  perror(what);
  exit(1);
}

static double Now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}

static void Pin(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}

static int Open(struct sockaddr_in* address) {
  int fd = socket(AF_INET, SOCK_DGRAM, 0), bytes = 4 << 20;
  socklen_t length = sizeof *address;
  *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, sizeof bytes);
  Check(bind(fd, (void*)address, length) == 0, "bind");
  Check(getsockname(fd, (void*)address, &length) == 0, "getsockname");
  return fd;
}

static int Compare(const void* a, const void* b) {
  double x = *(const double*)a, y = *(const double*)b;
  return (x > y) - (x < y);
}

// Median half round trip of a small datagram, in microseconds.
static double PingPong(void) {
  static double trips[kPings];
  struct sockaddr_in here, there;
  int near = Open(&here), far = Open(&there);
  char packet[64] = {0};
  pid_t child = fork();
  Check(child >= 0, "fork");
  Pin(child == 0);
  for (int i = 0; i < kPings; i++) {
    double start = Now();
    if (child) sendto(near, packet, sizeof packet, 0, (void*)&there, sizeof there);
    while (recv(child ? near : far, packet, sizeof packet, MSG_DONTWAIT) < 0)
      Check(Now() - start < 5, "no reply");
    if (!child) sendto(far, packet, sizeof packet, 0, (void*)&here, sizeof here);
    trips[i] = Now() - start;
  }
  if (!child) _exit(0);
  waitpid(child, NULL, 0);
  close(near), close(far);
  qsort(trips, kPings, sizeof *trips, Compare);
  return trips[kPings / 2] / 2 * 1e6;
}

static void Drain(int fd, int packet_bytes, struct Progress* progress) {
  static char slots[kMaxBatch][kSlot];
  struct iovec io[kMaxBatch];
  struct mmsghdr messages[kMaxBatch];
  for (int i = 0; i < kMaxBatch; i++) {
    io[i] = (struct iovec){slots[i], kSlot};
    messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &io[i], .msg_iovlen = 1}};
  }
  while (!progress->done) {
    int count = recvmmsg(fd, messages, kMaxBatch, MSG_DONTWAIT, NULL);
    for (int i = 0; i < count; i++) progress->received += messages[i].msg_len / packet_bytes;
  }
}

// Packets a second, `batch` to a system call; `offload` selects UDP_SEGMENT and UDP_GRO.
static double Stream(int payload, int batch, int offload) {
  static char data[kMaxBatch * kSlot];
  struct sockaddr_in here, there;
  int out = Open(&here), in = Open(&there), size = payload + kFraming, on = 1, room;
  socklen_t room_length = sizeof room;
  struct Progress* progress =
      mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (offload) {
    Check(setsockopt(out, SOL_UDP, UDP_SEGMENT, &size, sizeof size) == 0, "UDP_SEGMENT");
    Check(setsockopt(in, SOL_UDP, UDP_GRO, &on, sizeof on) == 0, "UDP_GRO");
  }
  getsockopt(in, SOL_SOCKET, SO_RCVBUF, &room, &room_length);
  long window = room / 4 / (size + 512);  // small enough that the socket never overflows
  if (window < 2 * batch) window = 2 * batch;

  pid_t child = fork();
  Check(child >= 0, "fork");
  Pin(child == 0);
  if (!child) Drain(in, size, progress), _exit(0);

  struct iovec io[kMaxBatch];
  struct mmsghdr messages[kMaxBatch];
  for (int i = 0; i < batch; i++) {
    io[i] = (struct iovec){data + i * size, offload ? size * batch : size};
    messages[i] = (struct mmsghdr){.msg_hdr = {&there, sizeof there, &io[i], 1, NULL, 0, 0}};
  }
  memset(data, 1, sizeof data);
  long sent = 0;
  double start = Now(), elapsed;
  while ((elapsed = Now() - start) < stream_seconds) {
    if (sent + batch - progress->received > window) continue;
    int count = sendmmsg(out, messages, offload ? 1 : batch, 0);
    Check(count > 0, "sendmmsg");
    sent += offload ? batch : count;
  }
  double rate = progress->received / elapsed;
  progress->done = 1;
  waitpid(child, NULL, 0);
  close(out), close(in);
  return rate;
}

static void PrintLatencyLimit(void) { printf("udp_half_rtt_us %.2f\n", PingPong()); }

static void PrintBandwidthLimit(void) {
  printf("udp_4k_gso_gbit %.2f\n", Stream(4096, 15, 1) * 4096 * 8 / 1e9);
}

int main(int argc, char** argv) {
  if (argc == 2 && strcmp(argv[1], "--glance") == 0) {
    stream_seconds = 0.3;
    PrintBandwidthLimit();
    return 0;
  }
  if (argc == 2 && strcmp(argv[1], "--ping") == 0) {
    PrintLatencyLimit();
    return 0;
  }
  if (argc > 1) {
    fputs("usage: udp_floor [--glance | --ping]\n", stderr);
    return 2;
  }
  PrintLatencyLimit();
  printf("udp_4k_mmsg_gbit %.2f\n", Stream(4096, 15, 0) * 4096 * 8 / 1e9);
  PrintBandwidthLimit();
  printf("udp_60k_gbit %.2f\n", Stream(61440, 1, 0) * 61440 * 8 / 1e9);
  printf("udp_64b_mmsg_mpps %.3f\n", Stream(64, 32, 0) / 1e6);
  printf("udp_64b_gso_mpps %.3f\n", Stream(64, 32, 1) / 1e6);
  return 0;
}
