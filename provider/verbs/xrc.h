// The program's openings of XRC domains. provider/xrc has what lies behind them.
#pragma once

#include "provider/verbs/objects.h"
#include "provider/xrc/sharing.h"

namespace softrvt::provider::verbs {

struct Xrcd final : ibv_xrcd, Resource {
  explicit Xrcd(ibv_context* owner) : ibv_xrcd{owner} {}
  ~Xrcd() override { ReleaseInode(); }
  int Retire() override;
  void ReleaseInode();

  xrc::Sharing* sharing = nullptr;  // its device's
  rvt::Xrcd id{};
  int inode_fd = -1;   // so that no new file gets the inode's number
  uint32_t users = 0;  // SRQs and handles of QPs
};

// Returns 0 if `verb` may use the domain, or an errno.
int CheckXrcd(const char* verb, const ibv_context* context, const ibv_xrcd* xrcd);

}  // namespace softrvt::provider::verbs
