// The device as one process sees it: an engine, a link, and the lock and thread that drive them.
//
//   Runtime* runtime = Runtime::Get();
//   if (!runtime) return errno;
//   Runtime::Lock lock(*runtime);
//   runtime->engine().SendManagementDatagram(route, mad);  // leaves when `lock` is released
#pragma once

#include <memory>
#include <vector>

#include "provider/link/link.h"
#include "provider/runtime/addressing.h"
#include "provider/runtime/component.h"
#include "rvt/engine.h"

namespace softrvt::provider {

class Runtime {
 public:
  // The runtime of this process, built on first use and never destroyed. Null, with errno set, if
  // it cannot be built. A forked child gets a new one.
  static Runtime* Get();

  // Needed for every method below but inherited() and addressing(). It is not recursive. Taking it
  // tells the engine the time; releasing it sends what is queued and arms the next deadline.
  class Lock {
   public:
    explicit Lock(Runtime& runtime);
    Lock(const Lock&) = delete;
    ~Lock();

   private:
    Runtime& runtime_;
  };

  // True in a forked child for its parent's runtime, which must then be left alone.
  bool inherited() const;
  const Addressing& addressing() const;

  rvt::Engine& engine();
  Link& link();
  uint32_t port_mtu() const;  // payload bytes, 256..4096

  // Opens a port on the link, as Link::OpenPort does, and sees that it is served from now on.
  int OpenPort(uint16_t port);
  void ClosePort(uint16_t port);  // after sending what is queued

  // Receives, runs timers and transmits, once and without waiting. True if a packet arrived.
  bool Progress();
  // The caller is about to block, so the progress thread should take over at once.
  void HandOver();

  template <typename Part>
  Part& Attach(std::unique_ptr<Part> component) {
    Part& attached = *component;
    components_.push_back(std::move(component));
    return attached;
  }
  template <typename Part>
  Part* Find() const {
    for (const auto& component : components_) {
      if (auto* part = dynamic_cast<Part*>(component.get())) return part;
    }
    return nullptr;
  }

  // Puts `door` in front of the user's memory, and returns the door that it must pass calls on to.
  MemoryDoor& WrapMemory(MemoryDoor& door);

 private:
  std::vector<std::unique_ptr<Component>> components_;
};

}  // namespace softrvt::provider
