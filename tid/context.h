// OPFN and TID RDMA for one engine:
//
//   tid::Context tid(tid::Config{});
//   rvt::Engine engine(rvt::Config{}, host, tid.extension());
#pragma once

#include <memory>

#include "tid/config.h"

namespace softrvt::rvt {
class Extension;
}

namespace softrvt::tid {

class Context {
 public:
  explicit Context(const Config& config);  // values out of range are clamped
  ~Context();

  rvt::Extension* extension() { return extension_.get(); }

 private:
  std::unique_ptr<rvt::Extension> extension_;
};

}  // namespace softrvt::tid
