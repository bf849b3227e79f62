#pragma once

#include <vector>

#include "rvt/base/ring.h"
#include "rvt/core/environment.h"

namespace softrvt::rvt {

// A posted receive. Its keys are checked only when a message uses it (RC-85).
struct Receive {
  uint64_t wr_id = 0;
  WorkId id;
  std::vector<Sge> sges;
};

class ReceiveQueue {
 public:
  // `qpn` is 0 in an SRQ.
  ReceiveQueue(Environment& environment, Qpn qpn, Pd pd, uint32_t max_wr, uint32_t max_sge)
      : environment_(environment), qpn_(qpn), pd_(pd), max_wr_(max_wr), max_sge_(max_sge) {}
  virtual ~ReceiveQueue() { Discard(); }

  Pd pd() const { return pd_; }
  size_t size() const { return receives_.size(); }

  Status Check(const ReceiveRequest& request) const;
  void Post(const ReceiveRequest& request, WorkId id);
  virtual bool Take(Receive& receive);
  Status Resize(uint32_t max_wr);
  void Discard();

 protected:
  Environment& environment_;
  const Qpn qpn_;
  const Pd pd_;
  uint32_t max_wr_;
  const uint32_t max_sge_;
  Ring<Receive> receives_;
};

class Srq final : public ReceiveQueue {
 public:
  Srq(Environment& environment, uint32_t id, const SrqInit& init)
      : ReceiveQueue(environment, Qpn{}, init.pd, init.max_wr, init.max_sge),
        xrcd(init.xrcd),
        number(init.number),
        cq(init.cq),
        id_(id),
        owner_(init.owner) {}

  uint32_t id() const { return id_; }
  uint32_t limit() const { return limit_; }
  WorkId NextWorkId() { return {id_, ++posted_}; }

  bool Take(Receive& receive) override;
  Status Arm(uint32_t limit);

  uint32_t users = 0;  // QPs
  const Xrcd xrcd;     // these three as in SrqInit
  const Srqn number;
  Cq* const cq;

 private:
  const uint32_t id_;
  void* const owner_;
  uint32_t limit_ = 0;
  uint64_t posted_ = 0;
};

}  // namespace softrvt::rvt
