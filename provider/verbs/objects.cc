#include "provider/verbs/objects.h"

#include <algorithm>
#include <string>

#include "provider/process/auditor.h"
#include "provider/process/failures.h"

namespace softrvt::provider::verbs {

int RefuseAtLimit(uint64_t limit, const char* name) {
  return Refuse(ENOMEM, "the device's limit %s (%lu) has been reached", name, limit);
}

void SetLayer(const Layer& chosen) { layer = &chosen; }

Device* Context::device() const {
  Process* process = Process::Get();
  return process ? process->devices()[device_index].get() : nullptr;
}

int Context::Observe(Device& own) {
  if (own.removed()) return RefuseRemoved();
  if (observed == &own) return 0;
  if (const int error = async_events->Reconnect()) return error;
  if (const int error = Process::Get()->Find<Failures>()->Listen()) return error;
  own.AddObserver(*this);
  Process::Get()->Find<Inventory>()->Add(*this);
  observed = &own;
  return 0;
}

void Context::OnPortEvent(PortEvent event) {
  const auto* const port = reinterpret_cast<const void*>(uintptr_t{kPort});
  switch (event) {
    case PortEvent::kDown:
      return async_events->Push(port, IBV_EVENT_PORT_ERR);
    case PortEvent::kUp:
      return async_events->Push(port, IBV_EVENT_PORT_ACTIVE);
    case PortEvent::kGidChanged:
      std::ranges::fill(gids, rvt::IpAddress());
      if (!gids.empty()) gids.front() = observed->addressing().own();
      return async_events->Push(port, IBV_EVENT_GID_CHANGE);
    case PortEvent::kRemoved:
      async_events->Push(nullptr, IBV_EVENT_DEVICE_FATAL);
      // As mlx5 does, this flushes their work, so that a program that waits for it gets on.
      for (const auto& [ordinal, resource] : all(Kind::kQp)) {
        if (resource->device != observed) continue;
        rvt::Qp& qp = *static_cast<Qp*>(resource)->queue;
        rvt::QpAttributes failed = observed->engine().QueryQp(qp);
        failed.state = rvt::QpState::kError;
        (void)observed->engine().ModifyQp(qp, failed);
      }
  }
}

int Context::Admit(Kind kind) {
  const std::pair<uint64_t, const char*> limits[kKinds] = {
      {adapter.max_qp, "max_qp"},   {adapter.max_mw, "max_mw"}, {adapter.max_mr, "max_mr"},
      {adapter.max_srq, "max_srq"}, {adapter.max_cq, "max_cq"}, {UINT64_MAX, "for XRC domains"}};
  const auto [limit, name] = limits[static_cast<size_t>(kind)];
  if (all(kind).size() >= limit) return RefuseAtLimit(limit, name);
  return Observe(*device());
}

void Context::List(Kind kind, Resource& resource) {
  resource.ordinal = ++resources_created;
  all(kind).emplace_hint(all(kind).end(), resource.ordinal, &resource);
}

bool TakeOne(std::atomic<uint32_t>& count, uint64_t limit, const char* limit_name) {
  if (++count <= limit) return true;
  --count;
  RefuseAtLimit(limit, limit_name);
  return false;
}

void EventLedger::Push(uint32_t type) {
  if (!queue_ || ended_) return;
  queue_->Push(element_, type);
  ++pushed_;
}

void EventLedger::WithdrawUnread() {
  if (pushed_ > 0) pushed_ -= queue_->Withdraw(element_);
}

void EventLedger::Settle(Device& device, pthread_mutex_t& mutex, pthread_cond_t& changed,
                         const uint32_t& count, const char* waiting) {
  if (device.inherited()) return;
  Device::Lock lock(device);
  WithdrawUnread();
  ended_ = true;
  Auditor& auditor = *Process::Get()->Find<Auditor>();
  lock.Release();

  const auto missing = [&] { return static_cast<int32_t>(pushed_ - count); };
  pthread_mutex_lock(&mutex);
  const int32_t at_first = missing();
  pthread_mutex_unlock(&mutex);
  if (at_first <= 0) return;

  auditor.OnDestroyBlocked(element_, std::string(waiting) + " of " + std::to_string(at_first) +
                                         (at_first == 1 ? " event" : " events"));
  pthread_mutex_lock(&mutex);
  while (missing() > 0) pthread_cond_wait(&changed, &mutex);
  pthread_mutex_unlock(&mutex);
  auditor.OnDestroyResumed(element_);
}

int RefuseInherited() {
  return Refuse(EIO,
                "a forked child can only destroy the QPs, CQs, SRQs, MRs and MWs of its parent");
}

int RefuseRemoved() { return Refuse(EIO, "the device has been removed"); }

int RefuseAsAbsent(const char* feature) {
  return Refuse(EOPNOTSUPP, "under this --profile or --limit the device has no %s", feature);
}

void RefillAfterRead(EventQueue& queue) {
  if (Process* process = queue.has_backlog() ? Process::Get() : nullptr) {
    const Scheduler::Lock lock(process->scheduler());
    queue.Refill();
  }
}

int Destroy(ibv_context* context, Kind kind, Resource* resource) {
  Device* device = Context::Of(context).device();
  if (!device) return errno;
  Device::Lock lock(*device);
  if (const int error = resource->device == device ? resource->Retire() : 0) return errno = error;
  Context::Of(context).all(kind).erase(resource->ordinal);
  device->Send();  // a QP leaves a last ACK
  lock.Release();
  delete resource;
  return 0;
}

}  // namespace softrvt::provider::verbs
