// The protocol engine of one RDMA device: a state machine with no I/O, clock or lock.
//
// A driver repeats these steps, and may call verbs between any two of them:
//
//   engine.SetTime(now);
//   engine.Receive(packets);  // first, or a stalled process times out for nothing
//   engine.RunTimers();
//   while (engine.HasOutput()) { engine.Transmit(batch); send the batch and clear it; }
//   sleep until a packet arrives, a verb is called, or engine.NextDeadline();
#pragma once

#include <initializer_list>
#include <memory>
#include <string>

#include "rvt/config.h"
#include "rvt/events.h"
#include "rvt/host.h"
#include "rvt/packet.h"
#include "rvt/verbs.h"

namespace softrvt::rvt {

class Device;
class Extension;

// Takes the datagrams sent to QP 1. The connection manager is one.
class ManagementAgent {
 public:
  virtual ~ManagementAgent() = default;
  virtual void OnDatagram(const Route& route, Bytes mad) = 0;  // may call the engine
};

// What is in use. All are 0 when the engine is idle (RC-93, TID-92).
struct Usage {
  uint64_t mr_references = 0;
  uint64_t budget_bytes = 0;
  uint32_t tid_entries = 0;
  uint32_t tid_flows = 0;    // its own, and turns at its peers'
  uint32_t waiting_qps = 0;  // for a budget, a flow or entries
};

class Engine {
 public:
  // `host` and `extension` (a tid::Context, or null) outlive the engine; so do observers.
  Engine(const Config& config, Host& host, Extension* extension = nullptr);
  ~Engine();

  void Subscribe(Observer& observer, std::initializer_list<Topic> topics);

  void SetTime(Time now);  // never moves back
  Time now() const;
  void Receive(std::span<const IncomingPacket> batch);
  void RunTimers();
  Time NextDeadline() const;
  bool HasOutput() const;  // may be true although Transmit then adds nothing
  void Transmit(PacketBatch& batch);

  // Queues every connected QP's farewell ACKs, for a process about to exit. Any verb that takes a
  // QP out of RTR, RTS or SQD does this for that QP.
  void SayFarewell();

  // Returns its lkey and rkey: `preferred` if that is free, as for a re-registration.
  Key RegisterMemory(const MrAttributes& attributes, Key preferred = {});
  // Fails every QP that still refers to the region (RC-91). kBusy while a window is bound to it.
  Status DeregisterMemory(Key key);
  Key AllocateWindow(Pd pd, WindowType type);
  Status DeallocateWindow(Key key);

  Cq* CreateCq(uint32_t capacity, void* owner = nullptr);
  Status ResizeCq(Cq& cq, uint32_t capacity);
  Status DestroyCq(Cq& cq);
  void ArmCq(Cq& cq, Notify when);  // for one Host::OnCompletionEvent
  // A CQ that has overrun hands out what it held, and takes nothing more.
  size_t PollCq(Cq& cq, std::span<Completion> completions);
  bool HasOverrun(const Cq& cq) const;
  size_t CompletionsIn(const Cq& cq) const;
  uint32_t IdOf(const Cq& cq) const;

  Srq* CreateSrq(const SrqInit& init);  // null if an XRC SRQ's number is taken
  Status ResizeSrq(Srq& srq, uint32_t max_wr);
  Status ArmSrq(Srq& srq, uint32_t limit);
  uint32_t LimitOf(const Srq& srq) const;  // 0 once it has been reached
  Status DestroySrq(Srq& srq);
  Status PostReceive(Srq& srq, const ReceiveRequest& request);

  // The driver checks capacities against the limits it advertises. Null if the QPN is taken.
  Qp* CreateQp(const QpInit& init);
  Qp* FindQp(Qpn qpn) const;
  QpAttributes QueryQp(const Qp& qp) const;
  Status ModifyQp(Qp& qp, const QpAttributes& attributes);
  void DestroyQp(Qp& qp);
  // Takes the unpolled completions of a QP in RESET out of its CQs, as adapters' drivers do.
  void PurgeCompletions(Qp& qp);
  // Whether PostSend would accept it, given a free slot and inline data that can be read.
  Status CheckSend(const Qp& qp, const SendRequest& request) const;
  Status PostSend(Qp& qp, const SendRequest& request);
  Status PostReceive(Qp& qp, const ReceiveRequest& request);
  uint32_t FreeSendSlots(const Qp& qp) const;

  // For an XRC QP whose SRQs are spread over several engines, each with a copy of the QP. One copy
  // at a time takes the requests, and goes on from where the last one came to rest.
  ResponderProgress ProgressOf(Qp& qp);
  void GoOnFrom(Qp& qp, const ResponderProgress& progress);

  void SetManagementAgent(ManagementAgent* agent);
  // It leaves after any farewell ACK. If it is a farewell itself, it is exempt from faults.
  void SendManagementDatagram(const Route& route, Bytes mad, bool farewell = false);

  const Served& served() const;
  Usage usage() const;
  // One line for each QP with unfinished work, saying what it waits for.
  std::string DescribeWaits() const;

 private:
  std::unique_ptr<Device> device_;
};

}  // namespace softrvt::rvt
