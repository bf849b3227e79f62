// The engine's enumerations and flags that have the values of libibverbs', and the proof of it.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "rvt/verbs.h"
#include "topology/adapter.h"

namespace softrvt::provider::verbs {

constexpr bool Same(auto ours, auto theirs) {
  return static_cast<uint32_t>(ours) == static_cast<uint32_t>(theirs);
}

static_assert(Same(rvt::kLocalWrite, IBV_ACCESS_LOCAL_WRITE));
static_assert(Same(rvt::kRemoteWrite, IBV_ACCESS_REMOTE_WRITE));
static_assert(Same(rvt::kRemoteRead, IBV_ACCESS_REMOTE_READ));
static_assert(Same(rvt::kRemoteAtomic, IBV_ACCESS_REMOTE_ATOMIC));
static_assert(Same(rvt::kBindWindow, IBV_ACCESS_MW_BIND));
static_assert(Same(rvt::kZeroBased, IBV_ACCESS_ZERO_BASED));

static_assert(Same(rvt::WindowType::k1, IBV_MW_TYPE_1));
static_assert(Same(rvt::WindowType::k2, IBV_MW_TYPE_2));
constexpr rvt::WindowType ToEngine(ibv_mw_type type) { return static_cast<rvt::WindowType>(type); }

static_assert(Same(rvt::QpState::kReset, IBV_QPS_RESET));
static_assert(Same(rvt::QpState::kInit, IBV_QPS_INIT));
static_assert(Same(rvt::QpState::kRtr, IBV_QPS_RTR));
static_assert(Same(rvt::QpState::kRts, IBV_QPS_RTS));
static_assert(Same(rvt::QpState::kSqd, IBV_QPS_SQD));
static_assert(Same(rvt::QpState::kSqe, IBV_QPS_SQE));
static_assert(Same(rvt::QpState::kError, IBV_QPS_ERR));
constexpr rvt::QpState ToEngine(ibv_qp_state state) { return static_cast<rvt::QpState>(state); }
constexpr ibv_qp_state ToVerbs(rvt::QpState state) { return static_cast<ibv_qp_state>(state); }

static_assert(Same(rvt::WcStatus::kSuccess, IBV_WC_SUCCESS));
static_assert(Same(rvt::WcStatus::kLocalLength, IBV_WC_LOC_LEN_ERR));
static_assert(Same(rvt::WcStatus::kLocalQpOperation, IBV_WC_LOC_QP_OP_ERR));
static_assert(Same(rvt::WcStatus::kLocalProtection, IBV_WC_LOC_PROT_ERR));
static_assert(Same(rvt::WcStatus::kFlushed, IBV_WC_WR_FLUSH_ERR));
static_assert(Same(rvt::WcStatus::kWindowBind, IBV_WC_MW_BIND_ERR));
static_assert(Same(rvt::WcStatus::kBadResponse, IBV_WC_BAD_RESP_ERR));
static_assert(Same(rvt::WcStatus::kLocalAccess, IBV_WC_LOC_ACCESS_ERR));
static_assert(Same(rvt::WcStatus::kRemoteInvalidRequest, IBV_WC_REM_INV_REQ_ERR));
static_assert(Same(rvt::WcStatus::kRemoteAccess, IBV_WC_REM_ACCESS_ERR));
static_assert(Same(rvt::WcStatus::kRemoteOperation, IBV_WC_REM_OP_ERR));
static_assert(Same(rvt::WcStatus::kRetryExceeded, IBV_WC_RETRY_EXC_ERR));
static_assert(Same(rvt::WcStatus::kRnrRetryExceeded, IBV_WC_RNR_RETRY_EXC_ERR));
static_assert(Same(rvt::WcStatus::kFatal, IBV_WC_FATAL_ERR));
static_assert(Same(rvt::WcStatus::kResponseTimeout, IBV_WC_RESP_TIMEOUT_ERR));
static_assert(Same(rvt::WcStatus::kGeneral, IBV_WC_GENERAL_ERR));
constexpr ibv_wc_status ToVerbs(rvt::WcStatus status) { return static_cast<ibv_wc_status>(status); }

static_assert(Same(rvt::AsyncEvent::kCqError, IBV_EVENT_CQ_ERR));
static_assert(Same(rvt::AsyncEvent::kQpFatal, IBV_EVENT_QP_FATAL));
static_assert(Same(rvt::AsyncEvent::kQpRequestError, IBV_EVENT_QP_REQ_ERR));
static_assert(Same(rvt::AsyncEvent::kQpAccessError, IBV_EVENT_QP_ACCESS_ERR));
static_assert(Same(rvt::AsyncEvent::kCommunicationEstablished, IBV_EVENT_COMM_EST));
static_assert(Same(rvt::AsyncEvent::kSqDrained, IBV_EVENT_SQ_DRAINED));
static_assert(Same(rvt::AsyncEvent::kSrqLimitReached, IBV_EVENT_SRQ_LIMIT_REACHED));
static_assert(Same(rvt::AsyncEvent::kLastWqeReached, IBV_EVENT_QP_LAST_WQE_REACHED));
constexpr ibv_event_type ToVerbs(rvt::AsyncEvent event) {
  return static_cast<ibv_event_type>(event);
}

static_assert(Same(topology::Atomics::kNone, IBV_ATOMIC_NONE));
static_assert(Same(topology::Atomics::kHca, IBV_ATOMIC_HCA));
static_assert(Same(topology::Atomics::kGlobal, IBV_ATOMIC_GLOB));
constexpr ibv_atomic_cap ToVerbs(topology::Atomics atomics) {
  return static_cast<ibv_atomic_cap>(atomics);
}

}  // namespace softrvt::provider::verbs
