#include "provider/verbs/transitions.h"

#include <bit>
#include <optional>

#include "provider/log.h"
#include "provider/verbs/enums.h"

namespace softrvt::provider::verbs {
namespace {

struct Masks {
  int required = 0;
  int optional = 0;
};

// The names of the bits of ibv_qp_attr_mask, without IBV_QP_.
constexpr const char* kAttributeNames[] = {"STATE",
                                           "CUR_STATE",
                                           "EN_SQD_ASYNC_NOTIFY",
                                           "ACCESS_FLAGS",
                                           "PKEY_INDEX",
                                           "PORT",
                                           "QKEY",
                                           "AV",
                                           "PATH_MTU",
                                           "TIMEOUT",
                                           "RETRY_CNT",
                                           "RNR_RETRY",
                                           "RQ_PSN",
                                           "MAX_QP_RD_ATOMIC",
                                           "ALT_PATH",
                                           "MIN_RNR_TIMER",
                                           "SQ_PSN",
                                           "MAX_DEST_RD_ATOMIC",
                                           "PATH_MIG_STATE",
                                           "CAP",
                                           "DEST_QPN"};

const char* FirstAttributeIn(int mask) {
  const size_t bit = std::countr_zero(static_cast<unsigned>(mask));
  return bit < std::size(kAttributeNames) ? kAttributeNames[bit] : "(unknown)";
}

// The table in ibv_modify_qp(3), with the optional attributes of the InfiniBand specification.
// A path cannot migrate, or change once it is set.
std::optional<Masks> MasksOf(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  const bool is_reliable = type != IBV_QPT_UC && type != IBV_QPT_UD;
  const auto reliable = [=](int mask) { return is_reliable ? mask & ~IgnoredAttributes(type) : 0; };
  const auto connected = [type](int mask) { return type == IBV_QPT_UD ? 0 : mask; };
  const int rights = type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  const int port = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  const int retries =
      reliable(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  const int responder = reliable(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  const int running =
      IBV_QP_CUR_STATE | rights | reliable(IBV_QP_MIN_RNR_TIMER) | connected(IBV_QP_PATH_MIG_STATE);
  const int path = connected(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN);

  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return Masks{};
  if (to == IBV_QPS_INIT && from == IBV_QPS_RESET) return Masks{port | rights};
  if (to == IBV_QPS_INIT && from == IBV_QPS_INIT) return Masks{0, port | rights};
  if (to == IBV_QPS_RTR && from == IBV_QPS_INIT)
    return Masks{path | responder, IBV_QP_PKEY_INDEX | rights};
  if (to == IBV_QPS_RTS && from == IBV_QPS_RTR) return Masks{IBV_QP_SQ_PSN | retries, running};
  if (to == IBV_QPS_RTS && (from == IBV_QPS_RTS || from == IBV_QPS_SQD)) return Masks{0, running};
  if (to == IBV_QPS_RTS && from == IBV_QPS_SQE) return Masks{0, IBV_QP_CUR_STATE | rights};
  if (to == IBV_QPS_SQD && from == IBV_QPS_RTS) return Masks{0, IBV_QP_EN_SQD_ASYNC_NOTIFY};
  if (to == IBV_QPS_SQD && from == IBV_QPS_SQD) {
    return Masks{0, IBV_QP_PKEY_INDEX | reliable(IBV_QP_PORT) | rights | retries | responder |
                        connected(IBV_QP_PATH_MIG_STATE)};
  }
  return std::nullopt;
}

const char* NameOf(ibv_qp_state state) {
  return state <= IBV_QPS_ERR ? rvt::Name(ToEngine(state)) : "an unknown state";
}

}  // namespace

int IgnoredAttributes(ibv_qp_type type) {
  if (type == IBV_QPT_XRC_SEND) return IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  if (type != IBV_QPT_XRC_RECV) return 0;
  return IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
}

int CheckTransition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, int mask) {
  if (mask & (IBV_QP_ALT_PATH | IBV_QP_RATE_LIMIT)) {
    return Refuse(EOPNOTSUPP, "ibv_modify_qp: alternate paths and rate limits are not supported");
  }
  const std::optional<Masks> masks = MasksOf(type, from, to);
  if (!masks)
    return Refuse(EINVAL, "ibv_modify_qp: no QP goes from %s to %s", NameOf(from), NameOf(to));
  const int missing = masks->required & ~mask;
  const int extra = mask & ~(masks->required | masks->optional | IBV_QP_STATE);
  if (!missing && !extra) return 0;
  return Refuse(EINVAL, "ibv_modify_qp: going from %s to %s %s IBV_QP_%s", NameOf(from), NameOf(to),
                missing ? "needs" : "does not take", FirstAttributeIn(missing ? missing : extra));
}

}  // namespace softrvt::provider::verbs
