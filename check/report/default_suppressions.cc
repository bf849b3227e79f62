#include "check/report/suppressions.h"

namespace softrvt::check {

// Each names the code that calls verbs, so that a program's own verbs calls, even from one of the
// library's callbacks, are still checked. docs/checker.md repeats them.
const std::string_view kDefaultSuppressions = R"(
# UCX's UD transport has its own acknowledgements, and reuses a buffer on the strength of those.
# A copy of the packet that left late would carry an old sequence number, and be dropped.
send-buffer-modified:^uct_ud_*
# For the same reason it frees its pool with completions unpolled, and deregisters it only later.
memory-unmapped-while-registered:^uct_ud_*

# UCX posts a receive that is as long as its pool's element but starts inside it, and so covers the
# header of the next element. No message is long enough to reach it.
recv-buffer-modified:^uct_rc_verbs_iface_post_recv*
recv-buffer-modified:^uct_ud_*

# QEMU's live migration sends the pages of a running guest, and sends again those that changed.
send-buffer-modified:^qemu-system-*
send-buffer-modified:^qemu-kvm
)";

}  // namespace softrvt::check
