// The objects that a program holds. Each begins life as the public structure of libibverbs.
// Their fields are guarded by the process's lock.
#pragma once

#include <bit>
#include <cstring>
#include <map>

#include "provider/abi/abi.h"
#include "provider/log.h"
#include "provider/process/inventory.h"
#include "provider/process/process.h"
#include "provider/verbs/enums.h"
#include "provider/verbs/event_queue.h"
#include "provider/verbs/layer.h"
#include "provider/verbs/limits.h"

namespace softrvt::provider::xrc {
class Target;
}

namespace softrvt::provider::verbs {

// Set as the provider loads. Null without --check.
inline constinit const Layer* layer = nullptr;

// What a program points to. The layer may keep its memory, since the program may go on doing so.
struct Handle {
  static void* operator new(size_t size) { return ::operator new(size); }
  static void operator delete(void* block, size_t size) {
    if (!layer || !layer->keep(block, size)) ::operator delete(block);
  }
};

// Something that lives in one device's engine. A forked child may destroy its copy, and no more.
struct Resource : Handle {
  virtual ~Resource() = default;
  // Removes it from the engine, or returns an errno.
  virtual int Retire() = 0;

  Device* device = nullptr;
  uint64_t ordinal = 0;    // counts its context's resources
  uint32_t listed_as = 0;  // for the Inventory
};

// In the order in which closing a context retires them.
enum class Kind { kQp, kMw, kMr, kSrq, kCq, kXrcd };
inline constexpr size_t kKinds = 6;

using Resources = std::map<uint64_t, Resource*>;  // by ordinal, so that closing replays

struct Pd;
struct Xrcd;

// Contexts, PDs and AHs belong to no device, so a forked child can go on using its parent's.
struct Context final : PortObserver, Inventory::Source {
  static Context& Of(ibv_context* context) { return *static_cast<Context*>(abi::DataOf(context)); }

  // This process's own, also in a forked child. Null, with errno set, if it cannot be built.
  Device* device() const;

  // Has the device tell this context of its events. Returns 0 or an errno.
  int Observe(Device& own);
  void OnPortEvent(PortEvent event) override;
  void AddTo(Inventory& inventory) override;

  // Checks that there is room for one more, before it is made. Returns 0 or an errno.
  int Admit(Kind kind);
  void List(Kind kind, Resource& resource);
  Resources& all(Kind kind) { return resources[static_cast<size_t>(kind)]; }

  size_t device_index = 0;
  Device* observed = nullptr;
  std::shared_ptr<EventQueue> async_events;
  std::vector<rvt::IpAddress> gids;  // an unused slot is all zeros
  std::atomic<uint32_t> ahs = 0;
  std::atomic<uint64_t> device_memory_bytes = 0;
  uint64_t responder_resources = 0;  // the sum of its QPs' max_dest_rd_atomic
  uint64_t resources_created = 0;
  std::array<Resources, kKinds> resources;
  std::map<rvt::Pd, Pd*> domains;  // without parent domains
  uint32_t listed_as = 0;
};

struct Td final : ibv_td, Handle {
  std::atomic<uint32_t> users = 0;
};

struct Pd : ibv_pd, Handle {
  rvt::Pd id{};
  Pd* inner = nullptr;  // of a parent domain, which shares its id
  Td* thread_domain = nullptr;
  std::atomic<uint32_t> users = 0;
  uint32_t listed_as = 0;
};

// Keeps a PD from being deallocated.
class PdUse {
 public:
  explicit PdUse(ibv_pd* pd) : pd_(static_cast<Pd*>(pd)) { ++pd_->users; }
  PdUse(const PdUse&) = delete;
  ~PdUse() { --pd_->users; }
  rvt::Pd id() const { return pd_->id; }

 private:
  Pd* pd_;
};

// The events that one object has put on one queue. They point to it, so it must outlive them.
class EventLedger {
 public:
  void Open(std::shared_ptr<EventQueue> queue, const void* element) {
    queue_ = std::move(queue);
    element_ = element;
  }
  void Push(uint32_t type = 0);
  void WithdrawUnread();
  // Ends the events of an object that is about to be destroyed, and waits until those that were
  // read have been acknowledged: their reader may use it until then. `waiting` says who waits for
  // what. Call it without the process's lock.
  void Settle(Device& device, pthread_mutex_t& mutex, pthread_cond_t& changed,
              const uint32_t& count, const char* waiting);
  EventQueue* queue() const { return queue_.get(); }
  uint32_t pushed() const { return pushed_; }

 private:
  std::shared_ptr<EventQueue> queue_;
  const void* element_ = nullptr;
  uint32_t pushed_ = 0;
  bool ended_ = false;
};

struct Dm final : ibv_dm, Handle {
  uint8_t* bytes() { return reinterpret_cast<uint8_t*>(words.data()); }

  size_t length = 0;
  std::vector<uint64_t> words;  // so that atomics find it aligned
  std::atomic<uint32_t> regions = 0;
};

struct Mr final : abi::MrBase, Resource {
  ~Mr() override {
    if (memory) --memory->regions;
  }
  int Retire() override;

  rvt::MrAttributes attributes;
  Dm* memory = nullptr;  // that it lies in, if any
  std::optional<PdUse> domain;
};

struct Mw final : ibv_mw, Resource {
  explicit Mw(ibv_pd* pd) : ibv_mw{pd->context, pd}, domain(pd) {}
  int Retire() override;

  PdUse domain;
};

// Where an ibv_ah_attr leads.
struct Path : provider::Path {
  uint8_t traffic_class = 0;
  bool global = false;
};

struct Ah final : ibv_ah, Handle {
  explicit Ah(ibv_pd* pd) : ibv_ah{}, domain(pd) {}

  PdUse domain;
  Path path;
};

struct Cq final : ibv_cq_ex, Resource, EventTarget {
  static Cq& Of(ibv_cq* cq) { return static_cast<Cq&>(*reinterpret_cast<ibv_cq_ex*>(cq)); }
  int Retire() override;
  void OnCompletionEvent() override { completion_events.Push(); }
  void OnAsyncEvent(rvt::AsyncEvent event) override;

  rvt::Cq* queue = nullptr;
  std::atomic<uint32_t> qps = 0;  // and XRC SRQs
  std::optional<PdUse> parent_domain;
  EventLedger completion_events;
  EventLedger async_events;
  std::atomic<bool> overrun = false;

  // Held from ibv_start_poll to ibv_end_poll, for the completion that the ibv_wc_read_* calls see.
  std::mutex polling;
  ibv_wc current = {};
  rvt::Time current_time;
  std::optional<uint64_t> current_wall_clock;
  rvt::Duration wall_clock_offset = rvt::Duration::min();  // from the device's clock
};

struct Srq final : ibv_srq, Resource, EventTarget {
  explicit Srq(ibv_pd* pd) : ibv_srq{pd->context}, domain(pd) {}
  int Retire() override;
  void OnAsyncEvent(rvt::AsyncEvent event) override { async_events.Push(ToVerbs(event)); }

  PdUse domain;
  rvt::Srq* queue = nullptr;
  std::atomic<uint32_t> qps = 0;
  uint32_t max_wr = 0;
  uint32_t max_sge = 0;
  EventLedger async_events;

  Xrcd* xrcd = nullptr;  // these three only in an XRC SRQ
  Cq* cq = nullptr;
  rvt::Srqn number{};
};

// The requests built between ibv_wr_start and ibv_wr_complete.
struct WorkBatch {
  struct Request {
    ibv_send_wr wr = {};
    size_t data_offset = 0;  // into `sges`, or into `inline_bytes`
    size_t inline_length = 0;
  };

  std::mutex mutex;
  std::vector<Request> requests;
  std::vector<ibv_sge> sges;
  std::vector<uint8_t> inline_bytes;
  int error = 0;
};

struct Qp final : abi::QpBase, Resource, EventTarget {
  Qp() : abi::QpBase{} {}
  static Qp& Of(ibv_qp* qp) { return static_cast<Qp&>(*reinterpret_cast<ibv_qp_ex*>(qp)); }
  int Retire() override;
  void OnAsyncEvent(rvt::AsyncEvent event) override { async_events.Push(ToVerbs(event)); }
  rvt::Qpn qpn() const { return rvt::Qpn{qp_base.qp_num}; }

  std::optional<PdUse> domain;  // an XRC_RECV QP has the next two instead
  Xrcd* xrcd = nullptr;
  xrc::Target* target = nullptr;
  rvt::Qp* queue = nullptr;
  uint8_t responder_resources = 0;  // its share of its context's
  ibv_qp_cap capacities = {};
  bool signal_all = false;
  uint64_t operations = 0;  // that it takes, as IBV_QP_EX_WITH_* flags
  ibv_ah_attr path = {};    // as the program gave it; a target has its own
  EventLedger async_events;
  std::unique_ptr<WorkBatch> batch;  // on a QP with the ibv_wr_* calls
};

inline int ErrnoOf(rvt::Status status) {
  constexpr int kErrnos[] = {0, EINVAL, ENOMEM, EBUSY};
  return kErrnos[rvt::Raw(status)];
}

constexpr uint32_t MtuBytes(ibv_mtu code) { return 128U << code; }
constexpr ibv_mtu MtuCode(uint32_t bytes) {
  return static_cast<ibv_mtu>(std::countr_zero(bytes / 128));
}

[[gnu::cold]] int RefuseAtLimit(uint64_t limit, const char* name);
[[gnu::cold]] int RefuseInherited();
[[gnu::cold]] int RefuseRemoved();
[[gnu::cold]] int RefuseAsAbsent(const char* feature);  // one that a profile or limit took away

// Returns 0, or the errno of every verb that needs a working device.
inline int CheckUsable(const Device& device) {
  return device.inherited() ? RefuseInherited() : device.removed() ? RefuseRemoved() : 0;
}

// For when libibverbs has read an event. Call it without the process's lock.
void RefillAfterRead(EventQueue& queue);

// Retires a resource, takes it off its context's list and deletes it. Returns 0 or an errno.
int Destroy(ibv_context* context, Kind kind, Resource* resource);

// For the verbs that return a pointer.
inline std::nullptr_t Fail(int error) {
  errno = error;
  return nullptr;
}

// Counts one more. False, with errno set, at the limit.
bool TakeOne(std::atomic<uint32_t>& count, uint64_t limit, const char* limit_name);

// Gives a new resource its device and lists it. `add_to_engine` runs under the lock, and returns 0
// or an errno.
template <typename Object, typename AddToEngine>
Object* Create(ibv_context* context, Kind kind, std::unique_ptr<Object> object,
               AddToEngine add_to_engine) {
  object->device = Context::Of(context).device();
  if (!object->device) return nullptr;
  int error = 0;
  {
    const Device::Lock lock(*object->device);
    error = Context::Of(context).Admit(kind);
    if (!error) error = add_to_engine(*object);
    if (!error) Context::Of(context).List(kind, *object);
  }
  return error ? Fail(error) : object.release();
}

}  // namespace softrvt::provider::verbs
