// A reply with several READ payloads, as in Linux's NFS server (svcrdma).
//
// Each payload goes by RDMA WRITE into a chunk that the client offered. The Send gathers the rest
// of the reply, without the payloads and their XDR padding, and the client puts it together again.
// Without --fixed, the pull-up copy forgets that the data starts part of the way into the first
// page, and a failure in mid-mapping leaves the SGE count at 0, so that mappings leak.
#include <sys/mman.h>

#include <cstring>

#include "examples/arguments.h"
#include "examples/connection.h"

namespace softrvt::examples {
namespace {

using Piece = std::span<uint8_t>;

constexpr size_t kMaxChunks = 8;
constexpr size_t kChunkBytes = 512 << 10;
constexpr size_t kSendBytes = 32 << 10;

constexpr size_t Padded(size_t length) { return (length + 3) / 4 * 4; }

struct Payload {
  uint32_t position = 0;  // in the whole reply
  uint32_t length = 0;
};

// Comes first in the Send. A real client would also say in its call where its chunks are.
struct Header {
  uint32_t count = 0;
  Payload payloads[kMaxChunks];
};

struct Case {
  const char* name;
  size_t head, page_offset, page_bytes, tail;
  std::vector<Payload> payloads;
  bool adjacent_pages = false;
  int unmappable_page = -1;
};

// A head, a list of pages that starts at an offset into the first, and a tail.
class Reply {
 public:
  explicit Reply(const Case& shape) : head(shape.head), tail(shape.tail), shape_(shape) {
    const size_t count = (shape.page_offset + shape.page_bytes) / kPageBytes + 1;
    const size_t stride = shape.adjacent_pages ? kPageBytes : 2 * kPageBytes;
    void* memory =
        mmap(nullptr, count * stride, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Require(memory != MAP_FAILED, "mmap");
    arena_ = {static_cast<uint8_t*>(memory), count * stride};
    for (size_t i = 0; i < count; ++i) pages.push_back(&arena_[i * stride]);

    for (size_t i = 0; i < size(); ++i) contents.push_back(1 + i % 251);
    for (const auto [position, length] : shape.payloads) {
      std::fill_n(contents.begin() + position + length, Padded(length) - length, 0);
    }
    const uint8_t* next = contents.data();
    for (const Piece piece : Pieces(0, size(), shape.page_offset)) {
      std::memcpy(piece.data(), next, piece.size());
      next += piece.size();
    }
    if (shape.unmappable_page >= 0) mprotect(pages[shape.unmappable_page], kPageBytes, PROT_NONE);
  }
  Reply(const Reply&) = delete;
  ~Reply() { munmap(arena_.data(), arena_.size()); }

  size_t size() const { return head.size() + shape_.page_bytes + tail.size(); }

  // Where bytes [begin, end) of the reply are. None is empty, and neighbours in memory are one.
  std::vector<Piece> Pieces(size_t begin, size_t end, size_t page_offset) {
    std::vector<Piece> pieces;
    while (begin < end) {
      Piece piece = From(begin, page_offset);
      piece = piece.first(std::min(piece.size(), end - begin));
      begin += piece.size();
      if (!pieces.empty() && std::to_address(pieces.back().end()) == piece.data()) {
        pieces.back() = {pieces.back().data(), pieces.back().size() + piece.size()};
      } else {
        pieces.push_back(piece);
      }
    }
    return pieces;
  }

  // All but the payloads and their padding.
  std::vector<Piece> Remainder(size_t page_offset) {
    std::vector<Piece> pieces;
    size_t begin = 0;
    const auto add_up_to = [&](size_t end) {
      std::ranges::copy(Pieces(begin, end, page_offset), std::back_inserter(pieces));
    };
    for (const auto [position, length] : shape_.payloads) {
      add_up_to(position);
      begin = position + Padded(length);
    }
    add_up_to(size());
    return pieces;
  }

  std::vector<uint8_t> head;
  std::vector<uint8_t*> pages;
  std::vector<uint8_t> tail;
  std::vector<uint8_t> contents;  // what the client should end up with

 private:
  Piece From(size_t position, size_t page_offset) {
    if (position < head.size()) return Piece(head).subspan(position);
    position -= head.size();
    if (position >= shape_.page_bytes) return Piece(tail).subspan(position - shape_.page_bytes);
    const size_t in_page = (page_offset + position) % kPageBytes;
    return {pages[(page_offset + position) / kPageBytes] + in_page,
            std::min(kPageBytes - in_page, shape_.page_bytes - position)};
  }

  const Case& shape_;
  Piece arena_;
};

// The SGEs of one request. Registering a piece stands in for the kernel's DMA mapping.
struct Gather {
  ibv_sge sges[kMaxSge] = {};
  ibv_mr* mappings[kMaxSge] = {};
  size_t count = 0;
};

class Server {
 public:
  Server(Endpoint& end, bool fixed) : end_(end), fixed_(fixed) {}

  // False if the reply could not be mapped, and so was not sent. Either way, call ReleaseMappings.
  bool Send(const Case& shape, Reply& reply, const Buffer& chunks) {
    header_.count = shape.payloads.size();
    std::ranges::copy(shape.payloads, header_.payloads);
    std::vector<Piece> pieces = reply.Remainder(shape.page_offset);
    if (1 + pieces.size() > kMaxSge) {
      std::printf("  pulling up %zu pieces\n", pieces.size());
      pieces = {PullUp(reply.Remainder(fixed_ ? shape.page_offset : 0))};
    }
    pieces.insert(pieces.begin(), {reinterpret_cast<uint8_t*>(&header_), sizeof header_});

    // Map everything before posting anything, so that a failure leaves no work in flight.
    if (!Map(pieces, send_)) return false;
    for (const auto [position, length] : shape.payloads) {
      pieces = reply.Pieces(position, position + length, shape.page_offset);
      if (!Map(pieces, writes_.emplace_back())) return false;
    }
    for (size_t i = 0; i < writes_.size(); ++i) PostWrite(writes_[i], chunks, i * kChunkBytes);
    end_.PostSend(0, {send_.sges, send_.count}, IBV_SEND_SIGNALED);
    std::printf("  WRITEs: %zu, SGEs in the Send: %zu\n", writes_.size(), send_.count);
    return true;
  }

  // The Send's completion covers the unsignaled WRITEs before it too.
  void AwaitSend() { end_.Await(); }

  void ReleaseMappings() {
    for (Gather& write : writes_) Release(write);
    writes_.clear();
    Release(send_);
  }

  int live_mappings() const { return live_mappings_; }

 private:
  Piece PullUp(const std::vector<Piece>& pieces) {
    pulled_up_.clear();
    for (const Piece piece : pieces)
      pulled_up_.insert(pulled_up_.end(), piece.begin(), piece.end());
    return pulled_up_;
  }

  bool Map(const std::vector<Piece>& pieces, Gather& gather) {
    Require(pieces.size() <= kMaxSge, "a payload fits one WRITE");
    for (size_t i = 0; i < pieces.size(); ++i) {
      ibv_mr* mr = ibv_reg_mr(end_.pd(), pieces[i].data(), pieces[i].size(), 0);
      if (mr == nullptr) {
        std::printf("  mapping SGE %zu failed: %s\n", i, std::strerror(errno));
        return false;
      }
      ++live_mappings_;
      gather.mappings[i] = mr;
      gather.sges[i] = Buffer{pieces[i].data(), mr}.Sge(0, pieces[i].size());
      if (fixed_) gather.count = i + 1;  // true at every step, for ReleaseMappings
    }
    gather.count = pieces.size();
    return true;
  }

  void Release(Gather& gather) {
    for (; gather.count > 0; --live_mappings_) ibv_dereg_mr(gather.mappings[--gather.count]);
  }

  void PostWrite(Gather& gather, const Buffer& chunks, size_t offset) {
    ibv_send_wr wr{.sg_list = gather.sges,
                   .num_sge = static_cast<int>(gather.count),
                   .opcode = IBV_WR_RDMA_WRITE};
    wr.wr.rdma = {reinterpret_cast<uintptr_t>(chunks.data + offset), chunks.mr->rkey};
    ibv_send_wr* bad_wr = nullptr;
    Require(ibv_post_send(end_.qp(), &wr, &bad_wr) == 0, "ibv_post_send");
  }

  Endpoint& end_;
  bool fixed_;
  Header header_;
  std::vector<uint8_t> pulled_up_;
  Gather send_;
  std::vector<Gather> writes_;
  int live_mappings_ = 0;
};

// The client reads its chunks as soon as the Send arrives, so no WRITE may be overtaken.
std::vector<uint8_t> Rebuild(std::span<const uint8_t> send, const Buffer& chunks) {
  Header header;
  std::memcpy(&header, send.data(), sizeof header);
  std::vector<uint8_t> reply(send.begin() + sizeof header, send.end());
  for (size_t i = 0; i < header.count; ++i) {
    const auto [position, length] = header.payloads[i];
    const auto gap = reply.insert(reply.begin() + position, Padded(length), 0);
    std::copy_n(chunks.data + i * kChunkBytes, length, gap);
  }
  return reply;
}

const Case kCases[] = {
    {"no chunk", 40, 0, 5000, 8, {}},
    {"no pages and no tail", 40, 0, 0, 0, {}},
    {"one chunk of odd length", 40, 123, 4100, 4, {{40, 4097}}},
    {"three chunks", 24, 4001, 9000, 12, {{24, 1}, {100, 4999}, {5100, 3922}}},
    {"pull-up", 32, 777, 20000, 4, {{132, 5}, {3000, 1002}, {7000, 3}, {12000, 2047}}},
    {"large aligned chunks",
     64,
     0,
     768 << 10,
     4,
     {{64, 512 << 10}, {64 + (512 << 10), 256 << 10}},
     true},
    {"failure in mid-mapping", 40, 8, 12000, 4, {}, false, 2},
};

}  // namespace
}  // namespace softrvt::examples

int main(int argc, char** argv) {
  using namespace softrvt::examples;
  Arguments arguments(argc, argv);
  const bool fixed = arguments.Flag("--fixed");
  arguments.Finish();

  Connection connection;
  Endpoint& client = connection.client;
  const Buffer received = client.Allocate(kSendBytes);
  const Buffer chunks =
      client.Allocate(kMaxChunks * kChunkBytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  Server server(connection.server, fixed);

  bool all_right = true;
  for (const Case& shape : kCases) {
    std::printf("%s\n", shape.name);
    Reply reply(shape);
    client.PostReceive(0, received.Sge(0, kSendBytes));
    if (server.Send(shape, reply, chunks)) {
      const bool exact =
          Rebuild({received.data, client.Await().byte_len}, chunks) == reply.contents;
      std::printf("  the client's %zu bytes are %s\n", reply.size(), exact ? "exact" : "WRONG");
      all_right &= exact;
      server.AwaitSend();
    }
    server.ReleaseMappings();
  }
  std::printf("mappings leaked: %d\n", server.live_mappings());
  return all_right && server.live_mappings() == 0 ? 0 : 1;
}
