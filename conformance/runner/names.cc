#include "conformance/runner/names.h"

#include <infiniband/verbs.h>

#include "conformance/runner/segments.h"

namespace softrvt::conformance {

const Variables kOpcodes = {
    {"SEND", IBV_WR_SEND},
    {"SEND_IMM", IBV_WR_SEND_WITH_IMM},
    {"SEND_INV", IBV_WR_SEND_WITH_INV},
    {"WRITE", IBV_WR_RDMA_WRITE},
    {"WRITE_IMM", IBV_WR_RDMA_WRITE_WITH_IMM},
    {"READ", IBV_WR_RDMA_READ},
    {"COMPARE_SWAP", IBV_WR_ATOMIC_CMP_AND_SWP},
    {"FETCH_ADD", IBV_WR_ATOMIC_FETCH_AND_ADD},
    {"LOCAL_INV", IBV_WR_LOCAL_INV},
    {"BIND_MW", IBV_WR_BIND_MW},
};

const Variables kStatuses = {
    {"SUCCESS", IBV_WC_SUCCESS},
    {"LOC_LEN_ERR", IBV_WC_LOC_LEN_ERR},
    {"LOC_QP_OP_ERR", IBV_WC_LOC_QP_OP_ERR},
    {"LOC_PROT_ERR", IBV_WC_LOC_PROT_ERR},
    {"LOC_ACCESS_ERR", IBV_WC_LOC_ACCESS_ERR},
    {"WR_FLUSH_ERR", IBV_WC_WR_FLUSH_ERR},
    {"MW_BIND_ERR", IBV_WC_MW_BIND_ERR},
    {"BAD_RESP_ERR", IBV_WC_BAD_RESP_ERR},
    {"REM_INV_REQ_ERR", IBV_WC_REM_INV_REQ_ERR},
    {"REM_ACCESS_ERR", IBV_WC_REM_ACCESS_ERR},
    {"REM_OP_ERR", IBV_WC_REM_OP_ERR},
    {"RETRY_EXC_ERR", IBV_WC_RETRY_EXC_ERR},
    {"RNR_RETRY_EXC_ERR", IBV_WC_RNR_RETRY_EXC_ERR},
    {"FATAL_ERR", IBV_WC_FATAL_ERR},
    {"RESP_TIMEOUT_ERR", IBV_WC_RESP_TIMEOUT_ERR},
    {"none", kNone},
};

const Variables kStates = {
    {"RESET", IBV_QPS_RESET}, {"INIT", IBV_QPS_INIT}, {"RTR", IBV_QPS_RTR}, {"RTS", IBV_QPS_RTS},
    {"SQD", IBV_QPS_SQD},     {"SQE", IBV_QPS_SQE},   {"ERR", IBV_QPS_ERR},
};

const Variables kEvents = {
    {"CQ_ERR", IBV_EVENT_CQ_ERR},
    {"QP_FATAL", IBV_EVENT_QP_FATAL},
    {"QP_REQ_ERR", IBV_EVENT_QP_REQ_ERR},
    {"QP_ACCESS_ERR", IBV_EVENT_QP_ACCESS_ERR},
    {"COMM_EST", IBV_EVENT_COMM_EST},
    {"SQ_DRAINED", IBV_EVENT_SQ_DRAINED},
    {"QP_LAST_WQE_REACHED", IBV_EVENT_QP_LAST_WQE_REACHED},
    {"none", kNone},
};

const Variables kErrors = {
    {"success", 0},   {"EINVAL", EINVAL},         {"ENOMEM", ENOMEM},
    {"EBUSY", EBUSY}, {"EOPNOTSUPP", EOPNOTSUPP},
};

const Variables kConstants = {
    {"none", kNone},
    {"EINVAL", EINVAL},
    {"ENOMEM", ENOMEM},
    {"EBUSY", EBUSY},
    {"RDMA_WRITE", IBV_WC_RDMA_WRITE},
    {"RDMA_READ", IBV_WC_RDMA_READ},
    {"RECV", IBV_WC_RECV},
    {"RECV_RDMA_WITH_IMM", IBV_WC_RECV_RDMA_WITH_IMM},
    {"local_write", IBV_ACCESS_LOCAL_WRITE},
    {"remote_write", IBV_ACCESS_REMOTE_WRITE},
    {"remote_read", IBV_ACCESS_REMOTE_READ},
    {"remote_atomic", IBV_ACCESS_REMOTE_ATOMIC},
    {"mw_bind", IBV_ACCESS_MW_BIND},
    {"sequence", 0},  // NAK codes
    {"invalid", 1},
    {"access", 2},
    {"operational", 3},
    {"generation", 1 << 11},  // the distance between two in a flow PSN
    {"peer_context", kPeerContext},
    {"peer_jkey", kPeerJkey},
};

uint64_t ValueOf(const Variables& names, const std::string& name) {
  if (names.contains(name)) return names.at(name);
  std::string choices;
  for (const auto& [each, value] : names) choices += " " + each;
  throw ScriptError("`" + name + "` is not one of" + choices);
}

std::string NameOf(const Variables& names, uint64_t value) {
  for (const auto& [name, each] : names) {
    if (each == value) return name;
  }
  return FormatNumber(value);
}

}  // namespace softrvt::conformance
