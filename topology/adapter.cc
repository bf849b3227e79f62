#include "topology/adapter.h"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <utility>

#include "net/fault/text.h"
#include "net/fault/units.h"

namespace softrvt::topology {
namespace {

struct Limit {
  std::string_view name;
  uint64_t Adapter::* field = nullptr;  // null for something that we have none of
  uint64_t least = 0;
};

constexpr Limit kLimits[] = {
    {"max_mr_size", &Adapter::max_mr_size},
    {"max_qp", &Adapter::max_qp},
    {"max_qp_wr", &Adapter::max_qp_wr},
    {"max_sge", &Adapter::max_sge, 1},
    {"max_sge_rd", &Adapter::max_sge_rd},
    {"max_cq", &Adapter::max_cq},
    {"max_cqe", &Adapter::max_cqe},
    {"max_mr", &Adapter::max_mr},
    {"max_pd", &Adapter::max_pd},
    {"max_qp_rd_atom", &Adapter::max_qp_rd_atom},
    {"max_res_rd_atom", &Adapter::max_res_rd_atom},
    {"max_qp_init_rd_atom", &Adapter::max_qp_init_rd_atom},
    {"max_mw", &Adapter::max_mw},
    {"max_ah", &Adapter::max_ah},
    {"max_srq", &Adapter::max_srq},
    {"max_srq_wr", &Adapter::max_srq_wr},
    {"max_srq_sge", &Adapter::max_srq_sge},
    {"max_pkeys", &Adapter::max_pkeys, 1},
    {"max_mcast_grp", &Adapter::max_mcast_grp},
    {"max_mcast_qp_attach", &Adapter::max_mcast_qp_attach},
    {"max_total_mcast_qp_attach", &Adapter::max_total_mcast_qp_attach},
    {"max_dm_size", &Adapter::max_dm_size},
    {"max_inline_data", &Adapter::max_inline_data},
    {"max_msg_sz", &Adapter::max_msg_sz},
    {"memlock", &Adapter::memlock},
    {"max_ee_rd_atom"},
    {"max_ee_init_rd_atom"},
    {"max_ee"},
    {"max_rdd"},
    {"max_raw_ipv6_qp"},
    {"max_raw_ethy_qp"},
    {"max_fmr"},
    {"max_map_per_fmr"},
};

template <typename Value>
std::string Choose(std::string_view word, Value& field,
                   std::initializer_list<std::pair<std::string_view, Value>> choices) {
  std::string expected;
  for (const auto& [name, value] : choices) {
    if (net::Lower(word) == name) {
      field = value;
      return "";
    }
    expected.append(expected.empty() ? "expected " : " or ").append(name);
  }
  return expected;
}

template <auto kField>
std::string SetSwitch(std::string_view word, Adapter& adapter) {
  return Choose(word, adapter.*kField, {{"true", true}, {"false", false}});
}

std::string SetLinkLayer(std::string_view word, Adapter& adapter) {
  using enum LinkLayer;
  return Choose(word, adapter.link_layer, {{"ethernet", kEthernet}, {"infiniband", kInfiniband}});
}

std::string SetAtomics(std::string_view word, Adapter& adapter) {
  using enum Atomics;
  return Choose(word, adapter.atomic_cap, {{"none", kNone}, {"hca", kHca}, {"glob", kGlobal}});
}

std::string SetRecovery(std::string_view word, Adapter& adapter) {
  using enum rvt::Recovery;
  return Choose(word, adapter.recovery, {{"classic", kClassic}, {"adaptive", kAdaptive}});
}

constexpr struct {
  std::string_view name;
  std::string (*set)(std::string_view word, Adapter& adapter);
} kTraits[] = {
    {"capabilities.link_layer", SetLinkLayer},
    {"capabilities.atomic_cap", SetAtomics},
    {"capabilities.recovery", SetRecovery},
    {"capabilities.uc", SetSwitch<&Adapter::uc>},
    {"capabilities.xrc", SetSwitch<&Adapter::xrc>},
    {"capabilities.atomic_write", SetSwitch<&Adapter::atomic_write>},
    {"capabilities.extended_qp", SetSwitch<&Adapter::extended_qp>},
    {"capabilities.extended_cq", SetSwitch<&Adapter::extended_cq>},
    {"capabilities.timestamps", SetSwitch<&Adapter::timestamps>},
    {"capabilities.rereg_mr", SetSwitch<&Adapter::rereg_mr>},
    {"capabilities.reg_mr_ex", SetSwitch<&Adapter::reg_mr_ex>},
    {"capabilities.null_mr", SetSwitch<&Adapter::null_mr>},
    {"capabilities.on_demand_paging", SetSwitch<&Adapter::on_demand_paging>},
    {"capabilities.unreliable_paging", SetSwitch<&Adapter::unreliable_paging>},
    {"capabilities.parent_domains", SetSwitch<&Adapter::parent_domains>},
    {"capabilities.srq_resize", SetSwitch<&Adapter::srq_resize>},
    {"strictness.require_gid", SetSwitch<&Adapter::require_gid>},
};

std::pair<std::string, std::string_view> Split(std::string_view assignment) {
  const size_t equals = std::min(assignment.find('='), assignment.size());
  return {net::Lower(net::Trim(assignment.substr(0, equals))),
          net::Trim(assignment.substr(std::min(equals + 1, assignment.size())))};
}

std::string SetLimit(std::string_view name, std::string_view text, bool may_exceed,
                     Adapter& adapter) {
  const Limit* limit = std::ranges::find(kLimits, name, &Limit::name);
  if (limit == std::end(kLimits)) {
    std::string expected = "expected one of the limits";
    for (const Limit& each : kLimits) {
      if (each.field) expected.append(&each == kLimits ? " " : ", ").append(each.name);
    }
    return expected;
  }
  std::optional<uint64_t> value = net::ParseCount(text);
  if (!value) value = net::ParseSize(text);
  if (!value) return "expected " + std::string(name) + " to be a number such as 2 or 64KiB";
  if (*value < limit->least) return "expected at least " + std::to_string(limit->least);
  const uint64_t present = limit->field ? adapter.*limit->field : 0;
  if (*value > present && !may_exceed) {
    return "expected at most " + std::to_string(present) + ", since a limit can only be lowered";
  }
  if (limit->field) adapter.*limit->field = std::min(*value, present);
  return "";
}

}  // namespace

std::string LowerLimit(std::string_view assignment, Adapter& adapter) {
  const auto [name, value] = Split(assignment);
  if (value.empty()) return "expected NAME=VALUE, such as max_qp=2 or memlock=64KiB";
  return SetLimit(name, value, /*may_exceed=*/false, adapter);
}

std::string ApplyProfileValue(std::string_view assignment, Adapter& adapter) {
  constexpr std::string_view kLimitsTable = "limits.";
  const auto [name, value] = Split(assignment);
  if (name.starts_with(kLimitsTable)) {
    return SetLimit(name.substr(kLimitsTable.size()), value, /*may_exceed=*/true, adapter);
  }
  std::string expected = "expected a key of [limits]";
  for (const auto& trait : kTraits) {
    if (trait.name == name) return trait.set(value, adapter);
    expected.append(", ").append(trait.name);
  }
  return expected;
}

}  // namespace softrvt::topology
