#pragma once

#include <memory>

#include "rvt/base/intrusive_list.h"
#include "rvt/core/inbox.h"
#include "rvt/core/send_queue.h"
#include "rvt/core/service.h"

namespace softrvt::rvt {

// What a QP needs from the device that holds it.
class QpHome {
 public:
  virtual std::unique_ptr<Service> NewService(Qp& qp) = 0;
  virtual Srq* FindSrq(Xrcd xrcd, Srqn number) = 0;

  IntrusiveList<Qp> ready;  // QPs that may have a packet to send
  Outbox outbox;
  std::vector<Qpn> overrun_qps;  // they lost a completion, and fail once the current step is over

 protected:
  ~QpHome() = default;
};

// A queue pair: its queues and its state machine (RC-80 to RC-83). Packets are its service's job.
class Qp : public ListNode {
 public:
  Qp(Environment& environment, Memory& device_memory, QpHome& home, const QpInit& creation,
     uint32_t ordinal);
  ~Qp();

  Qpn qpn() const { return init.qpn; }
  QpState state() const { return attributes.state; }
  uint32_t ordinal() const { return ordinal_; }
  bool takes_packets() const { return state() >= QpState::kRtr && state() != QpState::kError; }
  bool shares_receives() const { return init.srq != nullptr || init.type == QpType::kXrc; }
  Service& service() { return *service_; }  // while it takes packets

  // Verbs
  QpAttributes Query() const;
  Status Modify(const QpAttributes& wanted);
  Status PostSend(const SendRequest& request);
  Status PostReceive(const ReceiveRequest& request);
  void SayFarewell();
  void FailIfItUses(MrId mr, Key key);
  std::string DescribeWait() const;

  // For its queues and its service
  void Wake() { home_.ready.PushBack(*this); }
  void Note(Mark mark) const { env.events.Note(qpn(), mark); }
  void NoteExpiry(TimerKind timer) const;
  [[gnu::cold]] void Raise(AsyncEvent event) const { env.host.OnAsyncEvent(event, init.owner); }
  void NoteFirstRequest();
  void Complete(Cq& cq, const Cq::Entry& entry);
  void OnSendsDrained();
  Srq* FindSrq(Srqn number) const { return home_.FindSrq(init.xrcd, number); }
  // The key must be of `pd`, or by default of the PD of the request in progress.
  bool ReferenceForPeer(Holder holder, const Reth& range, MrRef& reference, bool duplicate = false,
                        std::optional<Pd> pd = std::nullopt);
  PacketWriter PartingWriter() { return PacketWriter(env, home_.outbox); }

  PacketTag TagRequest(PacketKind kind, SendQueue::Index wqe, uint32_t offset, bool last,
                       bool retransmission);
  PacketTag TagData(PacketKind kind, uint64_t work_ordinal, uint32_t offset, bool last,
                    bool retransmission);
  PacketTag TagControl(PacketKind kind, bool retransmission = false);

  // These stop the service, so it must return at once. The status goes to the oldest send, or to
  // the receive in use. A failed send takes a reliable QP to ERR, and any other to SQE.
  [[gnu::cold]] void FailSends(WcStatus status);
  [[gnu::cold]] void FailReceives(WcStatus status);

  Environment& env;
  Memory& memory;
  const QpInit init;
  QpAttributes attributes;
  SendQueue sends;
  ReceiveQueue& receives;
  Inbox inbox;

 private:
  Status Check(const QpAttributes& wanted) const;
  void Adopt(const QpAttributes& wanted);
  void SetState(QpState state);
  void EnterError(WcStatus send_status, WcStatus receive_status);
  void Reset();

  QpHome& home_;
  const uint32_t ordinal_;
  ReceiveQueue own_receives_;
  std::unique_ptr<Service> service_;
  uint64_t attempts_ = 0;
  bool established_ = false;
  bool saying_farewell_ = false;
};

}  // namespace softrvt::rvt
