// Stands in for fabric_link.cc where libfabric's headers are not installed.
#if !__has_include(<rdma/fabric.h>)

#include <cerrno>

#include "provider/link/fabric/fabric_link.h"

namespace softrvt::provider {

std::unique_ptr<Link> MakeFabricLink(const rvt::IpAddress&, const std::string&,
                                     std::string& error) {
  error =
      "softrvt was built without libfabric; install its headers (on Debian, the package "
      "libfabric-dev) and build again";
  errno = ENOSYS;
  return nullptr;
}

}  // namespace softrvt::provider

#endif
