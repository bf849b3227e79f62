#include "provider/xrc/target.h"

#include <cerrno>

namespace softrvt::provider::xrc {

Target::Target(Device& device, rvt::QpInit init)
    : device_(device), qpn_(init.qpn), domain_(init.xrcd) {
  init.owner = static_cast<EventTarget*>(this);
  queue_ = engine().CreateQp(init);
}

int Target::Modify(const Settings& wanted) {
  if (engine().ModifyQp(*queue_, wanted.attributes) != rvt::Status::kOk) return EINVAL;
  path_ = wanted.path;
  return 0;
}

void Target::MoveTo(rvt::QpState state) {
  Settings wanted = settings();
  wanted.attributes.state = state;
  Modify(wanted);
}

void Target::TellHandles(rvt::AsyncEvent event) const {
  for (EventTarget* handle : handles_) handle->OnAsyncEvent(event);
}

}  // namespace softrvt::provider::xrc
