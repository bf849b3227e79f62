// Tells `rdma resource`, which runs in another process, what this one has at the moment.
#pragma once

#include <string>
#include <vector>

#include "provider/process/process.h"
#include "provider/shim/attributes.h"
#include "provider/shim/private_fd.h"
#include "topology/live.h"

namespace softrvt::provider {

// Every method needs the lock.
class Inventory {
 public:
  class Source {
   public:
    virtual void AddTo(Inventory& inventory) = 0;  // calls List for each of its resources

   protected:
    ~Source() = default;
  };

  // `folder` is the tree's live folder, or empty.
  Inventory(Process& process, std::string folder) : process_(process), folder_(std::move(folder)) {}

  void Add(Source& source);
  void Remove(Source& source) { std::erase(sources_, &source); }

  // A resource is given a number when it is first asked for, and keeps it in `number`.
  static uint32_t NumberOf(Device& device, topology::Listed kind, uint32_t& number);
  void List(Device& device, topology::Listed kind, uint32_t& number, shim::Attributes& attributes);

 private:
  void Listen();
  void Answer();

  Process& process_;
  const std::string folder_;
  shim::PrivateFd socket_;
  std::vector<Source*> sources_;
  std::string records_;
};

}  // namespace softrvt::provider
