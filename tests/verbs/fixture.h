// An open device with a PD and a registered buffer, and short ways to connect and use QPs.
// Whatever a test makes through the fixture is released when the device is closed.
#pragma once

#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include <functional>
#include <vector>

namespace softrvt::verbs_test {

inline constexpr int kAllAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                  IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
                                  IBV_ACCESS_MW_BIND;
inline constexpr uint32_t kQkey = 0x1234;
inline constexpr int kPatienceMs = 30'000;

// The errno of a call that should have returned null; 0 if it did not.
inline int ErrnoIfNull(const void* result) { return result ? 0 : errno; }

bool IsReadable(int fd, int wait_ms = 0);
// Waits, without any verb, until `done` or until patience runs out.
bool Eventually(const std::function<bool()>& done);

class Verbs : public testing::Test {
 protected:
  static constexpr size_t kHalf = 1 << 20;

  void SetUp() override;
  void TearDown() override;

  // The buffer's first half is a pattern, and its second half starts as zeros.
  uint8_t* source() { return buffer.data(); }
  uint8_t* target() { return buffer.data() + kHalf; }
  ibv_sge Piece(const void* start, uint32_t length) const;
  bool Arrived(size_t length, size_t target_offset = 0);

  ibv_cq* NewCq(int entries = 256, ibv_comp_channel* channel = nullptr);
  ibv_qp_init_attr QpInit(ibv_qp_type type = IBV_QPT_RC);  // with CQs of its own
  ibv_qp* NewQp(ibv_qp_init_attr init);
  ibv_ah_attr PathHere();
  void MoveToInit(ibv_qp* qp);
  ibv_qp_attr PathAttributes(uint32_t peer_qpn);
  static int RtrMask(ibv_qp_type type);
  void Connect(ibv_qp* qp, uint32_t peer_qpn);
  // Connects `a` and `b`, first making whichever is null.
  void ConnectPair(ibv_qp_type type = IBV_QPT_RC);
  static int MoveTo(ibv_qp* qp, ibv_qp_state state);
  static ibv_qp_attr Query(ibv_qp* qp);

  // A signaled request from source() or, if it brings data back, into target(). Its remote address
  // is the other half.
  ibv_send_wr Request(ibv_wr_opcode opcode, uint32_t length);
  static int Post(ibv_qp* qp, ibv_send_wr wr);
  int PostReceive(ibv_qp* qp, uint32_t length = kHalf, uint64_t wr_id = 0);
  static ibv_wc Await(ibv_cq* cq);
  static ibv_wc_status Execute(ibv_qp* qp, const ibv_send_wr& wr);  // posts it and awaits it
  ibv_async_event AwaitAsyncEvent();                                // and acknowledges it

  int device_index = 0;
  ibv_context* context = nullptr;
  ibv_device_attr device = {};
  ibv_pd* pd = nullptr;
  std::vector<uint8_t> buffer;
  ibv_mr* mr = nullptr;
  ibv_qp* a = nullptr;
  ibv_qp* b = nullptr;
  ibv_sge sge = {};  // of the latest Request
};

}  // namespace softrvt::verbs_test
