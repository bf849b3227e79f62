// Where captures and traces are written. A sink that fails stays failed, and takes nothing more.
#pragma once

#include <cstdio>
#include <functional>
#include <string>
#include <string_view>

#include "rvt/types.h"

namespace softrvt::trace {

// Stamps records: the time since 1970 in a live run, or since the start of a virtual one.
using Clock = std::function<rvt::Duration()>;
rvt::Duration WallClock();

inline std::string_view AsText(rvt::Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

class Sink {
 public:
  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  // Adds one record, given in two pieces.
  virtual void Append(std::string_view head, std::string_view body) = 0;
};

class StringSink final : public Sink {
 public:
  void Append(std::string_view head, std::string_view body) override {
    text_.append(head).append(body);
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

// A buffered file or pipe, for our own commands.
class FileSink final : public Sink {
 public:
  enum class Mode : uint8_t { kReplace, kAppend };

  explicit FileSink(std::string path, Mode mode = Mode::kReplace);
  ~FileSink() override { Close(); }

  void Append(std::string_view head, std::string_view body) override;
  bool Close();                                        // false if anything was not written
  const std::string& error() const { return error_; }  // "cannot write PATH: why", or empty

 private:
  void Fail();

  std::string path_;
  std::FILE* file_;
  std::string error_;
};

// A file written through a shared mapping, for use inside other people's processes. Each record is
// in the file as soon as Append returns, however the process ends; zeros follow the last one. No
// descriptor stays open for the program to close or replace. When the disk is full it says so
// once on stderr and stops.
class MappedSink final : public Sink {
 public:
  explicit MappedSink(std::string path) : path_(std::move(path)) {}  // of an empty file
  ~MappedSink() override;

  void Append(std::string_view head, std::string_view body) override;

 private:
  bool MoveWindow(size_t record_bytes);

  std::string path_;
  char* window_ = nullptr;
  size_t window_bytes_ = 0;
  uint64_t window_offset_ = 0;
  uint64_t size_ = 0;
  bool failed_ = false;
};

// Maps part of an existing file for writing, with its disk space set aside so that no store can
// fault. Null, with errno set, if that fails. `offset` is a multiple of the page size.
void* MapForWriting(const std::string& path, uint64_t offset, size_t bytes);

}  // namespace softrvt::trace
