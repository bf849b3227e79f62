// Which XRC domains exist. One that belongs to a file lasts while any process has it open, and each
// such process keeps a notice of it posted.
#pragma once

#include <sys/stat.h>

#include <map>
#include <string>

#include "provider/device/notice_board.h"
#include "rvt/types.h"

namespace softrvt::provider::xrc {

class Domains {
 public:
  // Processes share domains if they agree in both.
  Domains(uint64_t scope, std::string board_file)
      : scope_(scope), board_(std::move(board_file), NoticeBoard::Subject::kXrcDomains) {}

  static bool IsShared(rvt::Xrcd domain);

  rvt::Xrcd OpenPrivate();
  // Returns 0, or the errno that Linux gives for these O_CREAT and O_EXCL.
  int Open(const struct stat& file, int flags, rvt::Xrcd& domain);
  void Close(rvt::Xrcd domain);

 private:
  const uint64_t scope_;
  NoticeBoard board_;
  std::map<rvt::Xrcd, uint32_t> openings_;
  uint64_t private_domains_ = 0;
};

}  // namespace softrvt::provider::xrc
