// Builds netlink attributes. The shim shares this, so it needs nothing but libc.
#pragma once

#include <linux/netlink.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace softrvt::shim {

// It has room for any one message of ours, and leaves out what would not fit.
class Attributes {
 public:
  const uint8_t* data() const { return bytes_; }
  uint32_t size() const { return size_; }

  void Put(uint16_t type, const void* value, size_t length) {
    if (NLA_HDRLEN + NLA_ALIGN(length) > sizeof bytes_ - size_) return;
    const nlattr header = {static_cast<uint16_t>(NLA_HDRLEN + length), type};
    std::memcpy(bytes_ + size_, &header, sizeof header);
    std::memcpy(bytes_ + size_ + NLA_HDRLEN, value, length);
    size_ += NLA_ALIGN(header.nla_len);
  }
  void Put8(uint16_t type, uint8_t value) { Put(type, &value, sizeof value); }
  void Put32(uint16_t type, uint32_t value) { Put(type, &value, sizeof value); }
  void Put64(uint16_t type, uint64_t value) { Put(type, &value, sizeof value); }
  void PutText(uint16_t type, const char* text) { Put(type, text, std::strlen(text) + 1); }
  void Nest(uint16_t type, const Attributes& inner) { Put(type, inner.data(), inner.size()); }
  void Append(const uint8_t* attributes, size_t length) {
    if (length > sizeof bytes_ - size_) return;
    std::memcpy(bytes_ + size_, attributes, length);
    size_ += length;
  }

 private:
  uint8_t bytes_[3968] = {};  // libmnl's users read a page at a time
  uint32_t size_ = 0;
};

}  // namespace softrvt::shim
