// An XRC_RECV QP, as one process has it. The process that made it is its home, and has its port.
// Each other process that has opened it, or whose SRQ a request has named, has a replica.
#pragma once

#include <vector>

#include "provider/xrc/exchange.h"

namespace softrvt::provider::xrc {

// Every method needs the device's lock.
class Target : public EventTarget {
 public:
  Target(const Target&) = delete;
  virtual ~Target() = default;

  rvt::Qpn qpn() const { return qpn_; }
  rvt::Xrcd domain() const { return domain_; }
  rvt::Qp* queue() const { return queue_; }  // null if the engine had the number already
  virtual bool is_home() const = 0;

  // A replica's may be out of date, and a change to it stays there: Sharing asks the home.
  Settings settings() const { return {engine().QueryQp(*queue_), path_}; }
  int Modify(const Settings& wanted);  // returns 0 or an errno

  // This process's handles of the QP. Each gets its events.
  const std::vector<EventTarget*>& handles() const { return handles_; }
  void AddHandle(EventTarget& handle) { handles_.push_back(&handle); }
  void RemoveHandle(EventTarget& handle) { std::erase(handles_, &handle); }

  // For Sharing.
  virtual void OnMessage(Channel& from, const Message& message, rvt::Bytes packet) = 0;
  virtual void OnHangUp(Channel& channel) = 0;
  virtual void OnState(const rvt::QpAttributes& attributes) = 0;  // from within the engine
  virtual bool is_busy() const = 0;            // NextDeadline can change without further notice
  virtual rvt::Time NextDeadline() const = 0;  // of Run
  virtual void Run() = 0;
  virtual bool is_needed() const = 0;
  virtual void Retire() { engine().DestroyQp(*queue_); }

 protected:
  Target(Device& device, rvt::QpInit init);

  rvt::Engine& engine() const { return device_.engine(); }
  rvt::ResponderProgress progress() const { return engine().ProgressOf(*queue_); }
  void MoveTo(rvt::QpState state);
  void TellHandles(rvt::AsyncEvent event) const;

  Device& device_;
  ibv_ah_attr path_ = {};

 private:
  const rvt::Qpn qpn_;
  const rvt::Xrcd domain_;
  rvt::Qp* queue_;
  std::vector<EventTarget*> handles_;
};

}  // namespace softrvt::provider::xrc
