// What the devices advertise and enforce. The defaults are the most that they can do, and a profile
// or --limit takes some of it away.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "rvt/config.h"

namespace softrvt::topology {

enum class Atomics : uint8_t { kNone, kHca, kGlobal };  // as ibv_atomic_cap
enum class LinkLayer : uint8_t { kEthernet, kInfiniband };

struct Adapter {
  // The limits have the names that verbs gives them. Counts are for each open context.
  uint64_t max_mr_size = uint64_t{1} << 46;
  uint64_t max_qp = 1 << 16;
  uint64_t max_qp_wr = 1 << 15;
  uint64_t max_sge = 32;
  uint64_t max_sge_rd = 32;
  uint64_t max_cq = 1 << 16;
  uint64_t max_cqe = 1 << 20;
  uint64_t max_mr = 1 << 18;
  uint64_t max_pd = 1 << 16;
  uint64_t max_qp_rd_atom = 16;
  uint64_t max_res_rd_atom = 16 << 16;
  uint64_t max_qp_init_rd_atom = 16;
  uint64_t max_mw = 1 << 16;
  uint64_t max_ah = 1 << 18;
  uint64_t max_srq = 1 << 16;
  uint64_t max_srq_wr = 1 << 15;
  uint64_t max_srq_sge = 32;
  uint64_t max_pkeys = 1;
  uint64_t max_mcast_grp = 256;  // these three for each device of a process
  uint64_t max_mcast_qp_attach = 256;
  uint64_t max_total_mcast_qp_attach = 1 << 16;
  uint64_t max_dm_size = 128 << 10;
  uint64_t max_inline_data = 1024;
  uint64_t max_msg_sz = uint64_t{1} << 31;
  uint64_t memlock = UINT64_MAX;  // bytes, for each process

  LinkLayer link_layer = LinkLayer::kEthernet;
  Atomics atomic_cap = Atomics::kGlobal;
  bool uc = true;
  bool xrc = true;
  bool atomic_write = true;
  bool extended_qp = true;  // the ibv_wr_* calls
  bool extended_cq = true;
  bool timestamps = true;
  bool rereg_mr = true;
  bool reg_mr_ex = true;
  bool null_mr = true;
  bool on_demand_paging = true;
  bool unreliable_paging = true;  // advertised for more of UC and UD than UD's sends
  bool parent_domains = true;     // and thread domains
  bool srq_resize = true;
  rvt::Recovery recovery = rvt::Recovery::kClassic;  // unless --recovery is given

  bool require_gid = false;  // of a QP's path

  bool has_xrc() const { return xrc && max_srq > 0; }
  bool infiniband() const { return link_layer == LinkLayer::kInfiniband; }
};

// Takes --limit's NAME=VALUE. Returns what was expected instead, or "".
std::string LowerLimit(std::string_view assignment, Adapter& adapter);

// Takes one value of a profile, as TABLE.KEY=VALUE. Here a limit may be above ours, which then
// stays. Returns what was expected instead, or "".
std::string ApplyProfileValue(std::string_view assignment, Adapter& adapter);

}  // namespace softrvt::topology
