// librdmacm's calls and events, with both ends in one process. It runs under `softrvt run`.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <string>
#include <string_view>

namespace {

struct Event {
  rdma_cm_id* id = nullptr;
  int status = 0;
  rdma_conn_param parameters = {};
  std::string private_data;
};

bool IsReadable(const rdma_event_channel* channel, int timeout_ms = 0) {
  pollfd entry = {channel->fd, POLLIN};
  return poll(&entry, 1, timeout_ms) == 1;
}

Event Expect(rdma_event_channel* channel, rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  if (!IsReadable(channel, 30'000) || rdma_get_cm_event(channel, &event) != 0) {
    throw std::runtime_error(std::string("no ") + rdma_event_str(type));
  }
  EXPECT_STREQ(rdma_event_str(event->event), rdma_event_str(type));
  const rdma_conn_param& parameters = event->param.conn;
  const auto* data = static_cast<const char*>(parameters.private_data);
  Event copy = {event->id, event->status, parameters, {data, data + parameters.private_data_len}};
  rdma_ack_cm_event(event);
  return copy;
}

// With a QP number of the caller's, librdmacm needs no QP.
rdma_conn_param With(std::string_view data) {
  static uint32_t qp_num = 0x123;  // a request from a QP that is connected already is stale
  return {.private_data = data.data(),
          .private_data_len = static_cast<uint8_t>(data.size()),
          .responder_resources = 2,
          .initiator_depth = 3,
          .retry_count = 5,
          .qp_num = qp_num++};
}

// For the calls that are newer than the headers.
template <typename Function>
Function* Lookup(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

int ErrnoOf(int result) { return result == 0 ? 0 : errno; }

// Returns once a new thread sleeps in rdma_get_cm_event. Its result is an errno.
std::future<int> BlockAThreadOn(rdma_event_channel* channel) {
  std::promise<pid_t> thread;
  std::future<pid_t> id = thread.get_future();
  auto result = std::async(std::launch::async, [channel, thread = std::move(thread)]() mutable {
    thread.set_value(gettid());
    rdma_cm_event* event = nullptr;
    return rdma_get_cm_event(channel, &event) == 0 ? rdma_ack_cm_event(event) : errno;
  });
  const std::string path = "/proc/self/task/" + std::to_string(id.get()) + "/syscall";
  for (long call = -1; call != SYS_recvfrom && std::filesystem::exists(path); usleep(1000)) {
    std::ifstream(path) >> call;
  }
  return result;
}

class RdmaCm : public ::testing::Test {
 protected:
  void SetUp() override {
    listener = NewId(server);
    ASSERT_EQ(rdma_bind_addr(listener, Loopback(0)), 0);
    ASSERT_EQ(rdma_listen(listener, 0), 0);
    port = rdma_get_src_port(listener);
  }
  void TearDown() override {
    rdma_destroy_event_channel(server);
    rdma_destroy_event_channel(client);
  }

  static rdma_cm_id* NewId(rdma_event_channel* channel, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(channel, &id, nullptr, space) != 0) throw std::runtime_error("no id");
    return id;
  }
  sockaddr* Loopback(in_port_t number) {
    address = {AF_INET, number, {htonl(INADDR_LOOPBACK)}};
    return reinterpret_cast<sockaddr*>(&address);
  }
  rdma_cm_id* Resolve(rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = NewId(client, space);
    EXPECT_EQ(rdma_resolve_addr(id, nullptr, Loopback(port), 1000), 0);
    Expect(client, RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(rdma_resolve_route(id, 1000), 0);
    Expect(client, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
  }
  rdma_cm_id* Connect(const std::string& data = "", rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = Resolve(space);
    rdma_conn_param parameters = With(data);
    EXPECT_EQ(rdma_connect(id, &parameters), 0);
    return id;
  }
  static rdma_cm_id* Accept(rdma_event_channel* channel) {
    rdma_cm_id* id = Expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
    rdma_conn_param parameters = With("");
    EXPECT_EQ(rdma_accept(id, &parameters), 0);
    return id;
  }
  void Confirm() {
    EXPECT_EQ(rdma_establish(Expect(client, RDMA_CM_EVENT_CONNECT_RESPONSE).id), 0);
  }

  rdma_event_channel* server = rdma_create_event_channel();
  rdma_event_channel* client = rdma_create_event_channel();
  rdma_cm_id* listener = nullptr;
  in_port_t port = 0;
  sockaddr_in address = {};
};

TEST_F(RdmaCm, CarriesPrivateDataAndParameters) {
  rdma_cm_id* active = Connect(std::string(56, 'q'));
  const Event request = Expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(request.private_data, std::string(56, 'q'));
  EXPECT_EQ(request.parameters.responder_resources, 3);
  EXPECT_EQ(request.parameters.initiator_depth, 2);
  EXPECT_EQ(request.parameters.retry_count, 5);
  EXPECT_EQ(rdma_get_dst_port(request.id), rdma_get_src_port(active));
  const std::string answer = "yes";
  rdma_conn_param parameters = With(answer);
  ASSERT_EQ(rdma_accept(request.id, &parameters), 0);
  EXPECT_EQ(Expect(client, RDMA_CM_EVENT_CONNECT_RESPONSE).private_data,
            answer + std::string(193, '\0'));
}

TEST_F(RdmaCm, RefusesTooMuchPrivateData) {
  const std::string data(57, 'q');
  rdma_conn_param parameters = With(data);
  EXPECT_EQ(ErrnoOf(rdma_connect(Resolve(), &parameters)), EINVAL);
}

TEST_F(RdmaCm, RejectsWithPrivateData) {
  Connect();
  ASSERT_EQ(rdma_reject(Expect(server, RDMA_CM_EVENT_CONNECT_REQUEST).id, "no", 2), 0);
  const Event rejected = Expect(client, RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rejected.status, 28);
  EXPECT_EQ(rejected.private_data, "no" + std::string(146, '\0'));
}

TEST_F(RdmaCm, KeepsPortSpacesApart) {
  Connect("", RDMA_PS_UDP);
  EXPECT_EQ(Expect(client, RDMA_CM_EVENT_UNREACHABLE).status, 1);
  EXPECT_EQ(rdma_bind_addr(NewId(server, RDMA_PS_UDP), Loopback(port)), 0);
  EXPECT_EQ(ErrnoOf(rdma_bind_addr(NewId(server), Loopback(port))), EADDRNOTAVAIL);
}

TEST_F(RdmaCm, ServicePortIsNoUdpPort) {
  const int rival = socket(AF_INET, SOCK_DGRAM, 0);
  ASSERT_EQ(bind(rival, Loopback(0), sizeof address), 0);
  socklen_t length = sizeof address;
  ASSERT_EQ(getsockname(rival, reinterpret_cast<sockaddr*>(&address), &length), 0);
  port = address.sin_port;
  rdma_destroy_id(listener);
  listener = NewId(server);
  ASSERT_EQ(rdma_bind_addr(listener, Loopback(port)), 0);
  ASSERT_EQ(rdma_listen(listener, 0), 0);
  Connect();
  Expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
  close(rival);
}

TEST_F(RdmaCm, LoopbackAddressAttachesNoDevice) { EXPECT_EQ(listener->verbs, nullptr); }

TEST_F(RdmaCm, RouteHasTheRateOfThePort) {
  EXPECT_EQ(Resolve()->route.path_rec->rate, IBV_RATE_25_GBPS);
}

TEST_F(RdmaCm, RequestHoldsNoPort) {
  Connect();
  Expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
  ASSERT_EQ(rdma_destroy_id(listener), 0);
  const pid_t child = fork();
  if (child == 0) _exit(rdma_bind_addr(NewId(rdma_create_event_channel()), Loopback(port)));
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(RdmaCm, RejectsPortZero) {
  port = 0;
  Connect();
  EXPECT_EQ(Expect(client, RDMA_CM_EVENT_REJECTED).status, 8);
}

TEST_F(RdmaCm, DestroyedListenerRejectsUnreadRequests) {
  Connect();
  ASSERT_TRUE(IsReadable(server, 30'000));
  ASSERT_EQ(rdma_destroy_id(listener), 0);
  EXPECT_FALSE(IsReadable(server));
  EXPECT_EQ(Expect(client, RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST_F(RdmaCm, MigrationTakesUnreadEventsAlong) {
  Connect();
  ASSERT_TRUE(IsReadable(server, 30'000));
  rdma_event_channel* other = rdma_create_event_channel();
  ASSERT_EQ(rdma_migrate_id(listener, other), 0);
  EXPECT_FALSE(IsReadable(server));
  Accept(other);
  Confirm();
  Expect(other, RDMA_CM_EVENT_ESTABLISHED);
  rdma_destroy_event_channel(other);
  Expect(client, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(RdmaCm, ConnectionOutlivesItsListenerAndFreesThePort) {
  rdma_cm_id* active = Connect();
  rdma_cm_id* passive = Accept(server);
  ASSERT_EQ(rdma_destroy_id(listener), 0);
  Confirm();
  Expect(server, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(rdma_bind_addr(NewId(server), Loopback(port)), 0);
  ASSERT_EQ(rdma_disconnect(active), 0);
  Expect(server, RDMA_CM_EVENT_DISCONNECTED);
  ASSERT_EQ(rdma_disconnect(passive), 0);
  Expect(client, RDMA_CM_EVENT_DISCONNECTED);
  Expect(client, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST_F(RdmaCm, AckTimeoutIs14UnlessSet) {
  for (uint8_t timeout : {14, 9}) {
    rdma_cm_id* active = Resolve();
    if (timeout != 14) {
      ASSERT_EQ(rdma_set_option(active, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1),
                0);
    }
    rdma_conn_param parameters = With("");
    ASSERT_EQ(rdma_connect(active, &parameters), 0);
    ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTS};
    int mask = 0;
    rdma_cm_id* passive = Expect(server, RDMA_CM_EVENT_CONNECT_REQUEST).id;
    ASSERT_EQ(rdma_init_qp_attr(passive, &attributes, &mask), 0);
    EXPECT_EQ(attributes.timeout, timeout);
  }
}

TEST_F(RdmaCm, WaitEndsWithASignalOrDoesNotBlock) {
  struct sigaction action = {};
  action.sa_handler = [](int) {};
  sigaction(SIGALRM, &action, nullptr);
  const itimerval ticking = {{0, 10'000}, {0, 10'000}}, stopped = {};
  setitimer(ITIMER_REAL, &ticking, nullptr);
  rdma_cm_event* event = nullptr;
  EXPECT_EQ(ErrnoOf(rdma_get_cm_event(server, &event)), EINTR);
  setitimer(ITIMER_REAL, &stopped, nullptr);
  fcntl(server->fd, F_SETFL, O_NONBLOCK);
  EXPECT_EQ(ErrnoOf(rdma_get_cm_event(server, &event)), EAGAIN);
}

TEST_F(RdmaCm, WaitOutlivesACloseByAnotherThread) {
  rdma_event_channel copy = {dup(client->fd)};
  std::future<int> waiters[] = {BlockAThreadOn(&copy), BlockAThreadOn(&copy)};
  close(copy.fd);
  for (size_t event = 0; event < std::size(waiters); ++event) {
    EXPECT_EQ(rdma_resolve_addr(NewId(client), nullptr, Loopback(port), 1000), 0);
    usleep(50'000);  // both wake, and one finds nothing
  }
  for (std::future<int>& waiter : waiters) EXPECT_EQ(waiter.get(), 0);
}

TEST_F(RdmaCm, PeerThatExitsDisconnects) {
  const pid_t child = fork();
  if (child == 0) {
    client = rdma_create_event_channel();
    Connect();
    Confirm();
    _exit(HasFailure());
  }
  Accept(server);
  Expect(server, RDMA_CM_EVENT_ESTABLISHED);
  Expect(server, RDMA_CM_EVENT_DISCONNECTED);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(RdmaCm, ManyConnectionsTakeNoDescriptors) {
  const auto count = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = count();
  for (int i = 0; i < 1000; ++i) {
    Connect();
    Accept(server);
    Confirm();
    Expect(server, RDMA_CM_EVENT_ESTABLISHED);
  }
  EXPECT_EQ(count(), before);
}

TEST_F(RdmaCm, SynchronousConnectToNobodyIsRefused) {
  ASSERT_EQ(rdma_destroy_id(listener), 0);
  rdma_cm_id* id = NewId(nullptr);
  ASSERT_EQ(rdma_resolve_addr(id, nullptr, Loopback(port), 1000), 0);
  ASSERT_EQ(rdma_resolve_route(id, 1000), 0);
  rdma_conn_param parameters = With("");
  EXPECT_EQ(ErrnoOf(rdma_connect(id, &parameters)), ECONNREFUSED);
  EXPECT_EQ(rdma_destroy_id(id), 0);
}

TEST_F(RdmaCm, JoinsAndLeavesGroups) {
  sockaddr_in stored = {AF_INET, 0, {inet_addr("239.0.0.1")}};
  auto* group = reinterpret_cast<sockaddr*>(&stored);
  rdma_cm_id* id = NewId(client, RDMA_PS_UDP);
  EXPECT_EQ(ErrnoOf(rdma_join_multicast(id, group, nullptr)), EINVAL);
  ASSERT_EQ(rdma_resolve_addr(id, nullptr, group, 1000), 0);
  Expect(client, RDMA_CM_EVENT_ADDR_RESOLVED);
  EXPECT_EQ(ErrnoOf(rdma_join_multicast(id, Loopback(0), nullptr)), EINVAL);

  ASSERT_EQ(rdma_join_multicast(id, group, nullptr), 0);
  EXPECT_EQ(rdma_leave_multicast(id, group), 0);
  EXPECT_FALSE(IsReadable(client)) << "its event went with it";
  ASSERT_EQ(rdma_join_multicast(id, group, nullptr), 0);
  EXPECT_EQ(Expect(client, RDMA_CM_EVENT_MULTICAST_JOIN).id, id);
  EXPECT_EQ(rdma_leave_multicast(id, group), 0);

  ASSERT_EQ(rdma_resolve_route(id, 1000), 0);
  Expect(client, RDMA_CM_EVENT_ROUTE_RESOLVED);
  rdma_conn_param parameters = With("");
  EXPECT_EQ(ErrnoOf(rdma_connect(id, &parameters)), EINVAL);
  EXPECT_EQ(rdma_destroy_id(id), 0);
}

// tests/verbs/rdma_core_test.py runs this under releases that have the calls.
TEST_F(RdmaCm, ResolvesAddressInformationAndTakesUserEvents) {
  auto* resolve =
      Lookup<int(rdma_cm_id*, const char*, const char*, void*)>("rdma_resolve_addrinfo");
  auto* query = Lookup<int(rdma_cm_id*, rdma_addrinfo**)>("rdma_query_addrinfo");
  auto* write = Lookup<int(rdma_cm_id*, int, int, uint64_t)>("rdma_write_cm_event");
  if (!resolve) GTEST_SKIP() << "before rdma-core 60";
  constexpr int kResolved = 16, kUser = 18;
  rdma_cm_id* id = NewId(client);
  rdma_cm_event* event = nullptr;

  ASSERT_EQ(resolve(id, "127.0.0.1", "23101", nullptr), 0);
  ASSERT_EQ(rdma_get_cm_event(client, &event), 0);
  EXPECT_EQ(static_cast<int>(event->event), kResolved);
  rdma_ack_cm_event(event);
  rdma_addrinfo* found = nullptr;
  ASSERT_EQ(query(id, &found), 0);
  EXPECT_EQ(reinterpret_cast<sockaddr_in*>(found->ai_dst_addr)->sin_port, htons(23101));

  ASSERT_EQ(write(id, kUser, -3, uint64_t{42} << 32), 0);
  ASSERT_EQ(rdma_get_cm_event(client, &event), 0);
  EXPECT_EQ(static_cast<int>(event->event), kUser);
  EXPECT_EQ(event->status, -3);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(event->param.conn.private_data), uint64_t{42} << 32);
  rdma_ack_cm_event(event);
  EXPECT_EQ(rdma_destroy_id(id), 0);
}

}  // namespace
