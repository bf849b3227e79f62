#pragma once

#include <infiniband/verbs.h>

namespace softrvt::provider::verbs {

// Whether ibv_modify_qp may make this change with these attributes. Returns 0 or an errno.
int CheckTransition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, int mask);

// Those of the half that an XRC QP lacks, which Linux takes out of a mask.
int IgnoredAttributes(ibv_qp_type type);

}  // namespace softrvt::provider::verbs
