#include "check/journal.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "trace/sink.h"

namespace softrvt::check {

struct JournalHeader {
  uint32_t version;
  uint32_t lost_error;
  uint64_t used;  // bytes of whole records; stored last
};

struct JournalFile {
  JournalHeader header;
  char records[(512 << 10) - sizeof(JournalHeader)];
};

namespace {

constexpr uint32_t kVersion = 1;

struct Encoder {
  void Number(const auto& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void Text(const std::string& text) {
    Size(text);
    bytes += text;
  }
  void Size(const auto& list) { Number(static_cast<uint32_t>(list.size())); }

  std::string bytes;
};

// The file lay open to a program that is suspected of stray writes, so nothing in it is trusted.
struct Decoder {
  void Number(auto& value) { Take(&value, sizeof value); }
  void Text(std::string& text) {
    Size(text);
    Take(text.data(), text.size());
  }
  void Size(auto& list) {
    uint32_t size = 0;
    Number(size);
    ok = ok && size <= bytes.size();
    if (ok) list.resize(size);
  }
  void Take(void* into, size_t size) {
    ok = ok && size <= bytes.size();
    if (!ok) return;
    std::memcpy(into, bytes.data(), size);
    bytes.remove_prefix(size);
  }

  std::string_view bytes;
  bool ok = true;
};

// The layout of a record, for both directions.
void Code(auto& coder, auto& finding) {
  coder.Number(finding.kind);
  coder.Number(finding.pid);
  coder.Text(finding.message);
  coder.Number(finding.qpn);
  coder.Number(finding.work.cq_id);
  coder.Number(finding.work.cid);
  coder.Number(finding.wr_id);
  coder.Number(finding.address);
  coder.Number(finding.length);
  coder.Number(finding.offset);
  coder.Size(finding.stacks);
  for (auto& stack : finding.stacks) {
    coder.Text(stack.event);
    coder.Size(stack.frames);
    for (auto& frame : stack.frames) {
      coder.Text(frame.module);
      coder.Number(frame.offset);
    }
  }
}

}  // namespace

std::unique_ptr<JournalWriter> JournalWriter::Create(const std::string& directory) {
  std::string path = (directory + "/XXXXXX").append(kJournalSuffix);
  const int fd = mkostemps(path.data(), kJournalSuffix.size(), O_CLOEXEC);
  if (fd < 0) return nullptr;
  close(fd);
  auto* file = static_cast<JournalFile*>(trace::MapForWriting(path, 0, sizeof(JournalFile)));
  if (file == nullptr) return nullptr;
  file->header.version = kVersion;
  return std::unique_ptr<JournalWriter>(new JournalWriter(file));
}

JournalWriter::~JournalWriter() { munmap(file_, sizeof *file_); }

bool JournalWriter::Append(const Finding& finding) {
  JournalHeader& header = file_->header;
  Encoder record;
  Code(record, finding);
  if (header.used + record.bytes.size() > sizeof file_->records) {
    if (IsError(finding.kind)) header.lost_error = 1;
    return false;
  }
  record.bytes.copy(file_->records + header.used, record.bytes.size());
  std::atomic_ref(header.used).store(header.used + record.bytes.size(), std::memory_order_release);
  return true;
}

std::vector<Finding> JournalReader::ReadNew() {
  const int fd = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return {};
  JournalHeader header{};
  std::string records;
  if (pread(fd, &header, sizeof header, 0) == sizeof header && header.version == kVersion &&
      header.used >= consumed_ && header.used <= sizeof(JournalFile::records)) {
    lost_error_ = header.lost_error != 0;
    records.resize(header.used - consumed_);
    const auto position = static_cast<off_t>(sizeof header + consumed_);
    records.resize(std::max<ssize_t>(0, pread(fd, records.data(), records.size(), position)));
  }
  close(fd);

  std::vector<Finding> findings;
  for (Decoder decoder{records}; !decoder.bytes.empty();) {
    const size_t before = decoder.bytes.size();
    Finding finding;
    Code(decoder, finding);
    if (!decoder.ok || rvt::Raw(finding.kind) >= kKinds) break;
    consumed_ += before - decoder.bytes.size();
    findings.push_back(std::move(finding));
  }
  return findings;
}

}  // namespace softrvt::check
