// What a program with two devices sees of failures. cluster_test.py runs each case in a job of its
// own, both live and in virtual time.
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

#include "tests/verbs/fixture.h"

namespace softrvt::verbs_test {
namespace {

using namespace std::chrono_literals;

// Returns once the case's rule is in force. In virtual time it was given with --fault, for 5 s.
void Strike() {
  if (std::getenv("SOFTRVT_VIRTUAL")) return std::this_thread::sleep_for(5s);
  const std::string command = "softrvt inject " + std::to_string(getpid()) + " \"$RULE\"";
  ASSERT_EQ(std::system(command.c_str()), 0);
}

std::string PortFile(const std::string& name) {
  std::string line;
  std::getline(std::ifstream("/sys/class/infiniband/softrvt0/ports/1/" + name), line);
  return line;
}

class End final : public Verbs {
 public:
  explicit End(int index) {
    device_index = index;
    SetUp();
  }
  End(const End&) = delete;
  ~End() override { TearDown(); }

  using Verbs::a, Verbs::context, Verbs::mr, Verbs::pd;
  using Verbs::Arrived, Verbs::Await, Verbs::AwaitAsyncEvent, Verbs::NewCq, Verbs::PostReceive;

  // Gives both a new QP. Its retries last 8 * 4 us * 2^timeout.
  void ConnectTo(End& peer, uint8_t timeout) {
    a = NewQp(QpInit());
    peer.a = peer.NewQp(peer.QpInit());
    Aim(peer, timeout);
    peer.Aim(*this, timeout);
  }

  ibv_wc_status WriteTo(End& peer) {
    ibv_send_wr wr = Request(IBV_WR_RDMA_WRITE, 100);
    wr.wr.rdma = {reinterpret_cast<uintptr_t>(peer.target()), peer.mr->rkey};
    return Execute(a, wr);
  }

  std::string Address() {
    char text[INET_ADDRSTRLEN];
    const ibv_gid gid = PathHere().grh.dgid;
    return inet_ntop(AF_INET, gid.raw + 12, text, sizeof text);
  }

  ibv_port_state PortState() {
    ibv_port_attr port = {};
    EXPECT_EQ(ibv_query_port(context, 1, &port), 0);
    return port.state;
  }

 private:
  void TestBody() override {}

  void Aim(End& peer, uint8_t timeout) {
    MoveToInit(a);
    ibv_qp_attr attributes = PathAttributes(peer.a->qp_num);
    attributes.ah_attr = peer.PathHere();
    ASSERT_EQ(ibv_modify_qp(a, &attributes, RtrMask(IBV_QPT_RC)), 0);
    attributes.qp_state = IBV_QPS_RTS;
    attributes.timeout = timeout;
    ASSERT_EQ(ibv_modify_qp(a, &attributes,
                            IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
              0);
  }
};

constexpr uint8_t kImpatient = 12, kPatient = 17;

class Cluster : public testing::Test {
 protected:
  rdma_cm_id* NewId() {
    rdma_cm_id* id = nullptr;
    EXPECT_EQ(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), 0);
    return id;
  }

  sockaddr* At(const std::string& ip) {
    inet_pton(AF_INET, ip.c_str(), &address.sin_addr);
    return reinterpret_cast<sockaddr*>(&address);
  }

  rdma_cm_id* BoundTo(End& end) {
    rdma_cm_id* id = NewId();
    EXPECT_EQ(rdma_bind_addr(id, At(end.Address())), 0);
    return id;
  }

  std::pair<rdma_cm_event_type, rdma_cm_id*> NextEvent() {
    rdma_cm_event* event = nullptr;
    if (!IsReadable(channel->fd, kPatienceMs) || rdma_get_cm_event(channel, &event)) return {};
    const std::pair seen(event->event, event->id);
    rdma_ack_cm_event(event);
    return seen;
  }

  End first{0};
  End second{1};
  rdma_event_channel* channel = rdma_create_event_channel();
  sockaddr_in address = {AF_INET};
};

TEST_F(Cluster, DevicesReachEachOther) {
  EXPECT_STREQ(first.context->device->name, "softrvt0");
  EXPECT_STREQ(second.context->device->name, "softrvt1");
  EXPECT_NE(ibv_get_device_guid(first.context->device),
            ibv_get_device_guid(second.context->device));
  EXPECT_EQ(first.Address(), "127.0.0.1");
  EXPECT_EQ(second.Address(), "127.0.0.2");
  first.ConnectTo(second, kPatient);
  EXPECT_EQ(first.WriteTo(second), IBV_WC_SUCCESS);
  EXPECT_EQ(second.WriteTo(first), IBV_WC_SUCCESS);
  EXPECT_TRUE(first.Arrived(100) && second.Arrived(100));
}

TEST_F(Cluster, ConnectionManagerPicksTheDeviceByAddress) {
  EXPECT_STREQ(BoundTo(first)->verbs->device->name, "softrvt0");
  EXPECT_STREQ(BoundTo(second)->verbs->device->name, "softrvt1");
  EXPECT_NE(rdma_bind_addr(NewId(), At("127.1.0.1")), 0);

  rdma_cm_id* listener = NewId();
  ASSERT_EQ(rdma_bind_addr(listener, At("0.0.0.0")), 0);
  ASSERT_EQ(rdma_listen(listener, 0), 0);
  rdma_cm_id* client = BoundTo(first);
  address.sin_port = rdma_get_src_port(listener);
  ASSERT_EQ(rdma_resolve_addr(client, nullptr, At(second.Address()), 1000), 0);
  ASSERT_EQ(NextEvent(), std::pair(RDMA_CM_EVENT_ADDR_RESOLVED, client));
  ASSERT_EQ(rdma_resolve_route(client, 1000), 0);
  ASSERT_EQ(NextEvent(), std::pair(RDMA_CM_EVENT_ROUTE_RESOLVED, client));
  rdma_conn_param parameters = {.qp_num = 77};
  ASSERT_EQ(rdma_connect(client, &parameters), 0);
  const auto [type, request] = NextEvent();
  ASSERT_EQ(type, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_STREQ(request->verbs->device->name, "softrvt1");
}

TEST_F(Cluster, PortGoesDown) {
  first.ConnectTo(second, kImpatient);
  Strike();
  const ibv_async_event event = first.AwaitAsyncEvent();
  EXPECT_EQ(event.event_type, IBV_EVENT_PORT_ERR);
  EXPECT_EQ(event.element.port_num, 1);
  EXPECT_EQ(first.PortState(), IBV_PORT_DOWN);
  EXPECT_EQ(PortFile("state"), "1: DOWN");
  EXPECT_EQ(second.WriteTo(first), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(first.WriteTo(second), IBV_WC_RETRY_EXC_ERR);
  EXPECT_FALSE(first.Arrived(100) || second.Arrived(100));
  EXPECT_EQ(second.PortState(), IBV_PORT_ACTIVE);
  EXPECT_FALSE(IsReadable(second.context->async_fd));
}

TEST_F(Cluster, ConnectionSurvivesAShortFlap) {
  first.ConnectTo(second, kPatient);
  Strike();
  EXPECT_EQ(first.WriteTo(second), IBV_WC_SUCCESS);
  EXPECT_EQ(first.AwaitAsyncEvent().event_type, IBV_EVENT_PORT_ERR);
  EXPECT_EQ(first.AwaitAsyncEvent().event_type, IBV_EVENT_PORT_ACTIVE);
  EXPECT_EQ(first.PortState(), IBV_PORT_ACTIVE);
  EXPECT_EQ(PortFile("state"), "4: ACTIVE");
}

TEST_F(Cluster, PacketTriggersAFailure) {
  first.ConnectTo(second, kPatient);
  EXPECT_EQ(first.WriteTo(second), IBV_WC_SUCCESS);
  EXPECT_EQ(first.WriteTo(second), IBV_WC_SUCCESS);
  EXPECT_FALSE(IsReadable(first.context->async_fd));
  EXPECT_EQ(first.WriteTo(second), IBV_WC_SUCCESS);
  EXPECT_EQ(first.AwaitAsyncEvent().event_type, IBV_EVENT_PORT_ERR);
}

TEST_F(Cluster, GidChanges) {
  rdma_cm_id* bound = BoundTo(first);
  first.ConnectTo(second, kImpatient);
  Strike();
  EXPECT_EQ(first.AwaitAsyncEvent().event_type, IBV_EVENT_GID_CHANGE);
  EXPECT_EQ(NextEvent(), std::pair(RDMA_CM_EVENT_ADDR_CHANGE, bound));
  EXPECT_EQ(first.Address(), "127.0.128.1");
  EXPECT_EQ(second.WriteTo(first), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(first.WriteTo(second), IBV_WC_RETRY_EXC_ERR);
  first.ConnectTo(second, kPatient);
  EXPECT_EQ(second.WriteTo(first), IBV_WC_SUCCESS);
  EXPECT_EQ(first.WriteTo(second), IBV_WC_SUCCESS);
  EXPECT_STREQ(BoundTo(first)->verbs->device->name, "softrvt0");
}

TEST_F(Cluster, DeviceIsRemoved) {
  rdma_cm_id* bound = BoundTo(first);
  first.ConnectTo(second, kImpatient);
  ASSERT_EQ(first.PostReceive(first.a), 0);
  Strike();
  ASSERT_TRUE(IsReadable(first.context->async_fd, kPatienceMs));
  EXPECT_EQ(first.AwaitAsyncEvent().event_type, IBV_EVENT_DEVICE_FATAL);
  EXPECT_EQ(NextEvent(), std::pair(RDMA_CM_EVENT_DEVICE_REMOVAL, bound));
  EXPECT_EQ(End::Await(first.a->recv_cq).status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(ErrnoIfNull(first.NewCq()), EIO);
  EXPECT_EQ(ErrnoIfNull(ibv_alloc_pd(first.context)), EIO);
  EXPECT_NE(rdma_listen(bound, 0), 0);
  EXPECT_FALSE(std::filesystem::exists("/sys/class/infiniband/softrvt0"));
  EXPECT_EQ(second.WriteTo(first), IBV_WC_RETRY_EXC_ERR);

  int count = 0;
  ibv_free_device_list(ibv_get_device_list(&count));
  EXPECT_EQ(count, 1);
  EXPECT_EQ(rdma_destroy_id(bound), 0);
  EXPECT_EQ(ibv_destroy_qp(first.a), 0);
  EXPECT_EQ(ibv_dereg_mr(first.mr), 0);
  EXPECT_EQ(ibv_dealloc_pd(first.pd), 0);
}

}  // namespace
}  // namespace softrvt::verbs_test
