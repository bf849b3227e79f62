// The transports without acknowledgements. A send completes when its last packet is built.
#pragma once

#include "rvt/core/qp.h"

namespace softrvt::rvt {

std::unique_ptr<Service> NewUcService(Qp& qp);
std::unique_ptr<Service> NewUdService(Qp& qp);

}  // namespace softrvt::rvt
