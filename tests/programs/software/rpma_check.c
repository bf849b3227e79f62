// `rpma_check PORT` offers memory through librpma. `rpma_check PORT c` writes to it, flushes, reads
// it back and compares, and then the server checks its own copy.
#include <librpma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kBytes = 1 << 20 };
static _Alignas(4096) unsigned char memory[2][kBytes];

#define DONE(call)                  \
  if ((call) != 0) {                \
    fprintf(stderr, "%s\n", #call); \
    exit(1);                        \
  }

static unsigned char ByteAt(int offset) { return offset * 7 + offset / 251; }

static void Await(struct rpma_conn* connection, enum rpma_conn_event wanted) {
  enum rpma_conn_event event;
  DONE(rpma_conn_next_event(connection, &event) || event != wanted);
}

static void Serve(struct rpma_peer* peer, struct rpma_mr_local* region, const char* port) {
  struct rpma_ep* listener;
  struct rpma_conn_req* request;
  struct rpma_conn* connection;
  unsigned char descriptor[64];
  size_t size;
  DONE(rpma_mr_get_descriptor_size(region, &size) || rpma_mr_get_descriptor(region, descriptor));
  const struct rpma_conn_private_data offer = {descriptor, size};
  DONE(rpma_ep_listen(peer, "127.0.0.1", port, &listener));
  DONE(rpma_ep_next_conn_req(listener, NULL, &request));
  DONE(rpma_conn_req_connect(&request, &offer, &connection));
  Await(connection, RPMA_CONN_ESTABLISHED);
  Await(connection, RPMA_CONN_CLOSED);
  DONE(rpma_conn_disconnect(connection));
  for (int i = 0; i < kBytes; ++i) DONE(memory[0][i] != ByteAt(i));
}

static void Use(struct rpma_peer* peer, struct rpma_mr_local* region, const char* port) {
  struct rpma_conn_req* request;
  struct rpma_conn* connection;
  struct rpma_conn_private_data offer;
  struct rpma_mr_remote* remote;
  struct rpma_cq* cq;
  struct ibv_wc completion;
  DONE(rpma_conn_req_new(peer, "127.0.0.1", port, NULL, &request));
  DONE(rpma_conn_req_connect(&request, NULL, &connection));
  Await(connection, RPMA_CONN_ESTABLISHED);
  DONE(rpma_conn_get_private_data(connection, &offer));
  DONE(rpma_mr_remote_from_descriptor(offer.ptr, offer.len, &remote));

  for (int i = 0; i < kBytes; ++i) memory[0][i] = ByteAt(i);
  const int quiet = RPMA_F_COMPLETION_ON_ERROR;
  DONE(rpma_write(connection, remote, 0, region, 0, kBytes, quiet, NULL));
  DONE(rpma_flush(connection, remote, 0, kBytes, RPMA_FLUSH_TYPE_VISIBILITY, quiet, NULL));
  DONE(rpma_read(connection, region, kBytes, remote, 0, kBytes, RPMA_F_COMPLETION_ALWAYS, NULL));
  DONE(rpma_conn_get_cq(connection, &cq) || rpma_cq_wait(cq));
  DONE(rpma_cq_get_wc(cq, 1, &completion, NULL) || completion.status != IBV_WC_SUCCESS);
  DONE(memcmp(memory[0], memory[1], kBytes));
  DONE(rpma_conn_disconnect(connection));
  Await(connection, RPMA_CONN_CLOSED);
}

int main(int argc, char** argv) {
  struct ibv_context* context;
  struct rpma_peer* peer;
  struct rpma_mr_local* region;
  DONE(rpma_utils_get_ibv_context("127.0.0.1", RPMA_UTIL_IBV_CONTEXT_REMOTE, &context));
  DONE(rpma_peer_new(context, &peer));
  DONE(rpma_mr_reg(peer, memory, sizeof memory,
                   RPMA_MR_USAGE_READ_SRC | RPMA_MR_USAGE_READ_DST | RPMA_MR_USAGE_WRITE_SRC |
                       RPMA_MR_USAGE_WRITE_DST | RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY,
                   &region));
  (argc > 2 ? Use : Serve)(peer, region, argv[1]);
  return 0;
}
