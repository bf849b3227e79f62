// The calls of message.h, on one engine.
#pragma once

#include <deque>

#include "conformance/target/memory.h"
#include "rvt/engine.h"
#include "tid/context.h"

namespace softrvt::conformance {

class EngineVerbs : private rvt::Host {
 public:
  // Every QP is connected along `route`.
  EngineVerbs(const rvt::Config& config, const tid::Config& tid, const rvt::Route& route)
      : route_(route), tid_(tid), engine_(config, *this, tid_.extension()) {}

  rvt::Engine& engine() { return engine_; }
  Message Serve(const Message& call);

 private:
  struct Queues {
    rvt::Qp* qp = nullptr;
    rvt::Cq* send_cq = nullptr;
    rvt::Cq* receive_cq = nullptr;
    bool uses_srq = false;
  };

  struct XrcSrq {
    rvt::Srq* srq = nullptr;
    rvt::Cq* cq = nullptr;
  };

  Message CreateXrcSrq(const Message& call);
  Message ServeXrcSrq(const Message& call);
  Message Register(const Message& call);
  Message Deregister(rvt::Key key);
  Message Create(const Message& call);
  Message ServeQp(Queues& queues, const Message& call);
  rvt::Status Modify(rvt::Qp& qp, const Message& call);
  rvt::Status Post(rvt::Qp& qp, const Message& call);
  Message Poll(rvt::Cq& cq);

  uint8_t* Reach(rvt::MrId mr, uint64_t address, uint64_t length);
  bool ReadMemory(rvt::MrId, uint64_t address, rvt::MutableBytes into) override;
  bool WriteMemory(rvt::MrId, uint64_t address, rvt::Bytes from) override;
  std::optional<uint64_t> UpdateWord(rvt::MrId, uint64_t address, rvt::Operation operation,
                                     uint64_t swap_or_add, uint64_t compare) override;
  void OnCompletionEvent(void*) override { ++notifications_; }
  void OnAsyncEvent(rvt::AsyncEvent event, void*) override { events_.push_back(event); }
  uint64_t Random() override { return random_ = random_ * 6364136223846793005 + 1; }

  rvt::Route route_;
  Memory memory_;
  std::vector<rvt::Key> keys_;  // in the order of their MrIds; 0 once deregistered
  uint64_t strays_ = 0;
  std::deque<rvt::AsyncEvent> events_;
  uint64_t notifications_ = 0;
  uint64_t random_ = 1;
  std::map<uint64_t, Queues> qps_;
  std::map<uint64_t, XrcSrq> xrc_srqs_;
  uint32_t next_qpn_ = 0x100;
  rvt::Srq* srq_ = nullptr;
  tid::Context tid_;
  rvt::Engine engine_;
};

}  // namespace softrvt::conformance
