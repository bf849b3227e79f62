// Packets on their way from one process to another, in memory that both map. Neither end ever waits
// for the other, and neither trusts what it finds there: each keeps its own position.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "rvt/packet.h"

namespace softrvt::provider::shm {

inline constexpr size_t kSmallestRing = 32 << 10;
inline constexpr size_t kLargestRing = 1 << 30;

class RingMemory {
 public:
  // Each has a pair of cache lines to itself. Positions count bytes, and never wrap.
  struct Header {
    alignas(128) std::atomic<uint64_t> written;
    alignas(128) std::atomic<uint64_t> read;
    alignas(128) std::atomic<uint64_t> bell;
  };

  // Returns an anonymous file for a ring of that size, a power of two; or -1.
  static int CreateFile(size_t bytes);
  // Null, with errno set, unless the file is such a one.
  static std::unique_ptr<RingMemory> Map(int file);
  RingMemory(const RingMemory&) = delete;
  ~RingMemory();

  Header& header() const { return *header_; }
  rvt::MutableBytes records() const { return {reinterpret_cast<uint8_t*>(header_ + 1), size_}; }

 private:
  RingMemory(Header* header, size_t size) : header_(header), size_(size) {}

  Header* const header_;
  const size_t size_;
};

class RingWriter {
 public:
  explicit RingWriter(std::unique_ptr<RingMemory> memory) : memory_(std::move(memory)) {}

  // A packet for which there is no room is lost. Returns whether the reader wants the bell rung.
  bool Write(std::span<const rvt::OutgoingPacket> packets);
  bool is_corrupt() const { return corrupt_; }

 private:
  void Append(const rvt::OutgoingPacket& packet);
  bool HasRoom(size_t bytes);

  std::unique_ptr<RingMemory> memory_;
  uint64_t written_ = 0;
  uint64_t read_ = 0;  // as last seen
  bool corrupt_ = false;
};

class RingReader {
 public:
  // The route's source port and traffic class come with each packet.
  RingReader(std::unique_ptr<RingMemory> memory, const rvt::Route& route)
      : memory_(std::move(memory)), route_(route) {}

  bool is_empty() const {
    return memory_->header().written.load(std::memory_order_acquire) == read_;
  }
  // Returns the part of `room` that it has filled. The packets stay in the ring until Release.
  std::span<const rvt::IncomingPacket> Read(std::span<rvt::IncomingPacket> room);
  void Release() { memory_->header().read.store(read_, std::memory_order_release); }
  bool is_corrupt() const { return corrupt_; }

  // Has the writer ring once, after its next packet. False if one has come already.
  bool AskForBell();

 private:
  std::unique_ptr<RingMemory> memory_;
  const rvt::Route route_;
  uint64_t read_ = 0;
  bool corrupt_ = false;
};

}  // namespace softrvt::provider::shm
