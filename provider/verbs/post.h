// What the ways of posting work requests have in common.
#pragma once

#include "provider/process/reserve.h"
#include "provider/verbs/objects.h"

namespace softrvt::provider::verbs {

// Room for the SGEs of one request, in the engine's type. It is not cleared, which would cost more
// than the copy.
union SgeBuffer {
  SgeBuffer() {}

  // The list has passed CheckSgeList.
  std::span<const rvt::Sge> Fill(const ibv_sge* list, int count) {
    for (int i = 0; i < count; ++i)
      sges[i] = {list[i].addr, list[i].length, rvt::Key{list[i].lkey}};
    return {sges, static_cast<size_t>(count)};
  }

  rvt::Sge sges[kMaxSges];
};

inline int CheckSgeList(const ibv_sge* list, int count, uint32_t limit) {
  if (static_cast<uint32_t>(count) <= limit && (list || count == 0)) return 0;
  return Refuse(EINVAL, "a work request has %d SGEs%s, and its queue takes up to %u", count,
                list ? "" : " in a null list", limit);
}

inline int RefuseForMemory() { return Refuse(ENOMEM, "the process is out of memory"); }

template <typename WorkRequest>
int EndPost(int error, WorkRequest* failed, WorkRequest** bad_wr) {
  if (error && bad_wr) *bad_wr = failed;
  return error ? errno = error : 0;
}

// Returns 0 or the errno for a request that is wrong whatever the QP's state.
int CheckSend(const Qp& qp, const ibv_send_wr& wr);
// These two take a request that has passed CheckSend, and need the device's lock. The first only
// tells whether the second would succeed, given a free slot.
int CheckWithEngine(const Qp& qp, const ibv_send_wr& wr);
int Submit(Qp& qp, const ibv_send_wr& wr);

// The ibv_wr_* operations that a QP of this type offers, as IBV_QP_EX_WITH_* flags.
uint64_t SendOperationsOf(ibv_qp_type type);
void AddWorkRequestCalls(Qp& qp);

template <typename Queue>
int PostReceives(Device& device, Queue& queue, uint32_t max_sge, ibv_recv_wr* wr,
                 ibv_recv_wr** bad_wr) {
  int error = CheckUsable(device);
  if (!error) {
    const Device::Lock lock(device);
    for (; wr; wr = wr->next) {
      error = MemoryIsShort() ? RefuseForMemory() : CheckSgeList(wr->sg_list, wr->num_sge, max_sge);
      if (error) break;
      SgeBuffer sges;
      const rvt::ReceiveRequest request = {wr->wr_id, sges.Fill(wr->sg_list, wr->num_sge)};
      error = ErrnoOf(device.engine().PostReceive(queue, request));
      if (error) break;
    }
  }
  return EndPost(error, wr, bad_wr);
}

}  // namespace softrvt::provider::verbs
