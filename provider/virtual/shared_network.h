// The network of a job in virtual time, in memory that all its processes map. Only one thread of
// the job runs at a time, so it needs no lock.
//
// Each device is a station with an inbox, which takes 100 Gbit/s and is 2 µs from every sender.
#pragma once

#include "replay/api.h"
#include "rvt/packet.h"

namespace softrvt::provider {

class SharedNetwork {
 public:
  using Station = uint16_t;

  struct Parcel {
    rvt::Time arrival;
    rvt::Route route;
    bool returned;  // nothing listened at its destination
    uint32_t size;
    uint32_t next;
    uint8_t data[rvt::kMaxPacketBytes];

    rvt::Bytes bytes() const { return {data, size}; }
  };

  // Null, with errno set, if it cannot be mapped. It stays mapped.
  static SharedNetwork* Open(replay::Api& job);

  // Returns the station, or a negated errno.
  int Join(const rvt::IpAddress& address);
  // How many processes with this one's name had joined before it.
  int CountNamesakes() const;
  // How many stations had ever joined before this one.
  uint64_t OrdinalOf(Station station) const;

  bool OpenPort(Station station, uint16_t port);  // false if it is taken
  void ClosePort(Station station, uint16_t port);
  bool WasEverOpen(const rvt::Endpoint& endpoint) const;
  bool IsOpenAt(Station station, const rvt::Endpoint& endpoint) const;

  void Send(Station from, std::span<const rvt::OutgoingPacket> packets);
  // Sends the start of a parcel back to where it came from.
  void Return(const Parcel& parcel);

  rvt::Time NextArrival(Station station) const;
  // The next parcel that has arrived, or null. It stays valid until it is released.
  Parcel* Take(Station station);
  void Release(Parcel& parcel);

 private:
  struct Inbox;
  struct Memory;

  SharedNetwork(replay::Api& job, Memory& memory) : job_(job), memory_(memory) {}

  rvt::Time Now() const { return rvt::Time(rvt::Duration(job_.Now())); }
  uint16_t* PortEntry(const rvt::Endpoint& endpoint) const;
  Inbox* ListenerAt(const rvt::Endpoint& endpoint) const;
  Parcel* Enqueue(Inbox& inbox, rvt::Time arrival, const rvt::Route& route, rvt::Bytes bytes);
  void Empty(Inbox& inbox);

  replay::Api& job_;
  Memory& memory_;
};

}  // namespace softrvt::provider
