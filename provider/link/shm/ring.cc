#include "provider/link/shm/ring.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstring>
#include <utility>

namespace softrvt::provider::shm {
namespace {

// It starts a cache line, and its packet follows.
struct Record {
  static constexpr uint32_t kWrap = 0x77726170;  // the next one is at the start of the ring

  uint32_t length;
  uint16_t source_port;
  uint16_t traffic_class;
};
constexpr size_t kCacheLine = 64;

// Any other value asks for the bell, so that a stray write cannot leave the reader asleep.
constexpr uint64_t kBellWasRung = 0x62656c6c72756e67;

// In a long run, the reader can start on so much while the writer goes on.
constexpr size_t kBytesPerAnnouncement = 32 << 10;

size_t SpaceFor(size_t length) { return (sizeof(Record) + length + kCacheLine - 1) & -kCacheLine; }

// The other end could change a record between two looks, so it is taken in one.
std::atomic_ref<uint64_t> WordAt(uint8_t* place) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(place));
}

void Store(uint8_t* place, const Record& record) {
  WordAt(place).store(std::bit_cast<uint64_t>(record), std::memory_order_relaxed);
}

}  // namespace

int RingMemory::CreateFile(size_t bytes) {
  const int file = memfd_create("softrvt-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (file < 0 || (ftruncate(file, static_cast<off_t>(sizeof(Header) + bytes)) == 0 &&
                   fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0)) {
    return file;
  }
  close(file);
  return -1;
}

std::unique_ptr<RingMemory> RingMemory::Map(int file) {
  // If the file could shrink, reading it could raise SIGBUS.
  const int seals = fcntl(file, F_GET_SEALS);
  struct stat status = {};
  if (seals < 0 || fstat(file, &status) != 0) return nullptr;
  const size_t size = status.st_size - sizeof(Header);
  errno = EPROTO;
  if (!(seals & F_SEAL_SHRINK) || !std::has_single_bit(size) || size < kSmallestRing ||
      size > kLargestRing) {
    return nullptr;
  }
  void* const start = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (start == MAP_FAILED) return nullptr;
  madvise(start, status.st_size, MADV_DONTFORK);
  return std::unique_ptr<RingMemory>(new RingMemory(static_cast<Header*>(start), size));
}

RingMemory::~RingMemory() { munmap(header_, sizeof(Header) + size_); }

bool RingWriter::Write(std::span<const rvt::OutgoingPacket> packets) {
  RingMemory::Header& header = memory_->header();
  uint64_t announced = written_;
  for (const rvt::OutgoingPacket& packet : packets) {
    Append(packet);
    if (written_ - announced < kBytesPerAnnouncement) continue;
    header.written.store(announced = written_, std::memory_order_release);
  }
  // With AskForBell, these are sequentially consistent: one end or the other sees the packets.
  header.written = written_;
  return header.bell != kBellWasRung && header.bell.exchange(kBellWasRung) != kBellWasRung;
}

void RingWriter::Append(const rvt::OutgoingPacket& packet) {
  const rvt::MutableBytes records = memory_->records();
  const size_t space = SpaceFor(packet.bytes.size());
  size_t offset = written_ & (records.size() - 1);
  const size_t skipped = offset + space > records.size() ? records.size() - offset : 0;
  if (!HasRoom(skipped + space)) return;
  if (skipped > 0) Store(&records[std::exchange(offset, 0)], {.length = Record::kWrap});
  Store(&records[offset], {static_cast<uint32_t>(packet.bytes.size()), packet.route.source.port,
                           packet.route.traffic_class});
  std::memcpy(&records[offset + sizeof(Record)], packet.bytes.data(), packet.bytes.size());
  written_ += skipped + space;
}

bool RingWriter::HasRoom(size_t bytes) {
  const size_t size = memory_->records().size();
  if (written_ + bytes - read_ <= size) return true;
  const uint64_t read = memory_->header().read.load(std::memory_order_acquire);
  corrupt_ |= read < read_ || read > written_;
  if (!corrupt_) read_ = read;
  return written_ + bytes - read_ <= size;
}

std::span<const rvt::IncomingPacket> RingReader::Read(std::span<rvt::IncomingPacket> room) {
  const rvt::MutableBytes records = memory_->records();
  const uint64_t written = memory_->header().written.load(std::memory_order_acquire);
  corrupt_ |= written - read_ > records.size();
  size_t count = 0;
  while (!corrupt_ && read_ != written && count < room.size()) {
    const size_t offset = read_ & (records.size() - 1);
    const auto record =
        std::bit_cast<Record>(WordAt(&records[offset]).load(std::memory_order_relaxed));
    const bool wraps = record.length == Record::kWrap;
    const size_t space = wraps ? records.size() - offset : SpaceFor(record.length);
    corrupt_ = space > written - read_ || offset + space > records.size() ||
               (!wraps && (record.length == 0 || record.length > rvt::kMaxPacketBytes));
    if (corrupt_) break;
    read_ += space;
    if (wraps) continue;
    rvt::IncomingPacket& packet = room[count++];
    packet = {records.subspan(offset + sizeof(Record), record.length), route_};
    packet.route.source.port = record.source_port;
    packet.route.traffic_class = static_cast<uint8_t>(record.traffic_class);
  }
  return room.first(count);
}

bool RingReader::AskForBell() {
  RingMemory::Header& header = memory_->header();
  if (header.bell != 0) header.bell = 0;
  return header.written == read_;
}

}  // namespace softrvt::provider::shm
