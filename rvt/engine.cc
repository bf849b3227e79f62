#include "rvt/engine.h"

#include "rvt/device.h"

namespace softrvt::rvt {

Engine::Engine(const Config& config, Host& host, Extension* extension)
    : device_(std::make_unique<Device>(config, host, extension)) {}

Engine::~Engine() { device_->env.events = {}; }  // nobody hears of the teardown

void Engine::Subscribe(Observer& observer, std::initializer_list<Topic> topics) {
  for (const Topic topic : topics) device_->env.events.Subscribe(observer, topic);
}

void Engine::SetTime(Time now) { device_->env.clock.Set(now); }
Time Engine::now() const { return device_->env.clock.now(); }
Time Engine::NextDeadline() const { return device_->env.clock.NextDeadline(); }

void Engine::Receive(std::span<const IncomingPacket> batch) {
  for (const IncomingPacket& packet : batch) device_->Receive(packet, &packet == batch.data());
}

void Engine::RunTimers() {
  while (device_->env.clock.ExpireOne()) device_->FailOverrunQps();
}

bool Engine::HasOutput() const { return !device_->ready.empty() || !device_->outbox.empty(); }
void Engine::Transmit(PacketBatch& batch) { device_->Transmit(batch); }

void Engine::SayFarewell() {
  for (Qp* qp : device_->QpsInCreationOrder()) qp->SayFarewell();
}

Key Engine::RegisterMemory(const MrAttributes& attributes, Key preferred) {
  return device_->memory.Register(attributes, preferred);
}

// Packets own copies of their payloads, so failing a QP drops all its references at once.
Status Engine::DeregisterMemory(Key key) {
  const Region* region = nullptr;
  if (const Status status = device_->memory.Withdraw(key, region); status != Status::kOk)
    return status;
  for (Qp* qp : device_->UsersOf(*region)) qp->FailIfItUses(region->id, key);
  return device_->memory.Deregister(key);
}

Key Engine::AllocateWindow(Pd pd, WindowType type) {
  return device_->memory.AllocateWindow(pd, type);
}
Status Engine::DeallocateWindow(Key key) { return device_->memory.DeallocateWindow(key); }

Cq* Engine::CreateCq(uint32_t capacity, void* owner) {
  const uint32_t id = ++device_->queues_created;
  return (device_->cqs[id] = std::make_unique<Cq>(device_->env, id, capacity, owner)).get();
}

Status Engine::DestroyCq(Cq& cq) {
  if (cq.users > 0) {
    device_->env.events.Report({}, "CQ %u cannot be destroyed while a QP or SRQ uses it", cq.id());
    return Status::kBusy;
  }
  device_->cqs.erase(cq.id());
  return Status::kOk;
}

Status Engine::ResizeCq(Cq& cq, uint32_t capacity) { return cq.Resize(capacity); }
void Engine::ArmCq(Cq& cq, Notify when) { cq.Arm(when); }
size_t Engine::PollCq(Cq& cq, std::span<Completion> completions) { return cq.Poll(completions); }
bool Engine::HasOverrun(const Cq& cq) const { return cq.overrun(); }
size_t Engine::CompletionsIn(const Cq& cq) const { return cq.size(); }
uint32_t Engine::IdOf(const Cq& cq) const { return cq.id(); }

Srq* Engine::CreateSrq(const SrqInit& init) {
  const bool xrc = init.xrcd != Xrcd{};
  if (xrc && (init.cq == nullptr || device_->xrc_srqs.Find(init.number) != nullptr)) return nullptr;
  const uint32_t id = ++device_->queues_created;
  Srq* srq = (device_->srqs[id] = std::make_unique<Srq>(device_->env, id, init)).get();
  if (xrc) {
    device_->xrc_srqs.Add(init.number, srq);
    ++init.cq->users;
  }
  return srq;
}

Status Engine::DestroySrq(Srq& srq) {
  if (srq.users > 0) {
    device_->env.events.Report({}, "an SRQ cannot be destroyed while a QP uses it");
    return Status::kBusy;
  }
  if (srq.xrcd != Xrcd{}) {
    for (Qp* qp : device_->QpsInCreationOrder()) {
      if (qp->inbox.xrc_srq() == &srq) qp->inbox.LoseSrq();
    }
    device_->xrc_srqs.Erase(srq.number);
    --srq.cq->users;
  }
  device_->srqs.erase(srq.id());
  return Status::kOk;
}

Status Engine::ResizeSrq(Srq& srq, uint32_t max_wr) { return srq.Resize(max_wr); }
Status Engine::ArmSrq(Srq& srq, uint32_t limit) { return srq.Arm(limit); }
uint32_t Engine::LimitOf(const Srq& srq) const { return srq.limit(); }

Status Engine::PostReceive(Srq& srq, const ReceiveRequest& request) {
  const Status status = srq.Check(request);
  if (status == Status::kOk) srq.Post(request, srq.NextWorkId());
  return status;
}

Qp* Engine::CreateQp(const QpInit& init) {
  const bool lacks_cq = init.send_cq == nullptr || init.receive_cq == nullptr;
  if ((lacks_cq && init.type != QpType::kXrc) || FindQp(init.qpn) != nullptr) return nullptr;
  auto qp =
      std::make_unique<Qp>(device_->env, device_->memory, *device_, init, ++device_->qps_created);
  return device_->qps.Add(init.qpn, std::move(qp)).get();
}

void Engine::DestroyQp(Qp& qp) {
  device_->qps.Erase(qp.qpn());
  device_->FailOverrunQps();
}

void Engine::PurgeCompletions(Qp& qp) {
  if (qp.state() != QpState::kReset) return;
  for (Cq* cq : {qp.init.send_cq, qp.init.receive_cq}) {
    if (cq != nullptr) cq->Purge(qp.qpn());
  }
}

Status Engine::ModifyQp(Qp& qp, const QpAttributes& attributes) {
  const Status status = qp.Modify(attributes);
  device_->FailOverrunQps();
  return status;
}

Qp* Engine::FindQp(Qpn qpn) const { return device_->FindQp(qpn); }
QpAttributes Engine::QueryQp(const Qp& qp) const { return qp.Query(); }
Status Engine::CheckSend(const Qp& qp, const SendRequest& request) const {
  return qp.sends.Check(request);
}
Status Engine::PostSend(Qp& qp, const SendRequest& request) { return qp.PostSend(request); }
Status Engine::PostReceive(Qp& qp, const ReceiveRequest& request) {
  return qp.PostReceive(request);
}
uint32_t Engine::FreeSendSlots(const Qp& qp) const { return qp.sends.free_slots(); }

ResponderProgress Engine::ProgressOf(Qp& qp) {
  return qp.takes_packets() ? qp.service().Progress() : ResponderProgress();
}

void Engine::GoOnFrom(Qp& qp, const ResponderProgress& progress) {
  if (qp.takes_packets()) qp.service().GoOnFrom(progress);
}

void Engine::SetManagementAgent(ManagementAgent* agent) { device_->management_agent = agent; }

void Engine::SendManagementDatagram(const Route& route, Bytes mad, bool farewell) {
  device_->SendManagementDatagram(route, mad, farewell);
}

const Served& Engine::served() const { return device_->env.served; }
Usage Engine::usage() const { return device_->usage(); }

std::string Engine::DescribeWaits() const {
  std::string text;
  for (const Qp* qp : device_->QpsInCreationOrder()) text += qp->DescribeWait();
  return text;
}

}  // namespace softrvt::rvt
