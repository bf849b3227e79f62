#include "conformance/agent/device.h"

#include <endian.h>
#include <fcntl.h>

#include <bit>
#include <cstring>

namespace softrvt::conformance {
namespace {

void MakeNonBlocking(int descriptor) {
  fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK);
}

Message Failure() { return Message::Result(errno ? errno : EIO); }

// Providers return errno, or -1 with errno set.
int ErrorOf(int result) { return result < 0 ? errno : result; }

std::vector<ibv_sge> SgesOf(const Message& call) {
  const std::vector<uint64_t>&addresses = call.List("address"), &lengths = call.List("len");
  if (addresses.size() != lengths.size()) throw TargetError("an SGE lacks its address or length");
  std::vector<ibv_sge> sges(lengths.size());
  for (size_t i = 0; i < sges.size(); ++i) {
    sges[i] = {addresses[i], static_cast<uint32_t>(lengths[i]),
               static_cast<uint32_t>(call["lkey"])};
  }
  return sges;
}

// The attributes that ibv_modify_qp(3) requires for this transition.
int MaskFor(ibv_qp_state from, ibv_qp_state to) {
  if (from == IBV_QPS_RESET && to == IBV_QPS_INIT) {
    return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  }
  if (to == IBV_QPS_RTR) {
    return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  }
  if (to == IBV_QPS_RTS && from < IBV_QPS_RTS) {
    return IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
           IBV_QP_TIMEOUT;
  }
  return from == IBV_QPS_RTS && to == IBV_QPS_SQD ? IBV_QP_EN_SQD_ASYNC_NOTIFY : 0;
}

// To the SRQ if there is one.
int PostReceive(ibv_qp* qp, ibv_srq* srq, const Message& call) {
  std::vector<ibv_sge> sges = SgesOf(call);
  ibv_recv_wr request{
      .wr_id = call["id"], .sg_list = sges.data(), .num_sge = static_cast<int>(sges.size())};
  ibv_recv_wr* refused = nullptr;
  return srq ? ibv_post_srq_recv(srq, &request, &refused) : ibv_post_recv(qp, &request, &refused);
}

Message Poll(ibv_cq* cq) {
  ibv_wc wc{};
  const int count = ibv_poll_cq(cq, 1, &wc);
  if (count <= 0) return Message::Result(count == 0 ? EAGAIN : EIO);
  Message result = Message::Result(0, {{"id", wc.wr_id}, {"status", wc.status}});
  if (wc.status != IBV_WC_SUCCESS) return result;
  result.Set("opcode", {wc.opcode});
  result.Set("len", {wc.byte_len});
  if (wc.wc_flags & IBV_WC_WITH_IMM) result.Set("imm", {be32toh(wc.imm_data)});
  if (wc.wc_flags & IBV_WC_WITH_INV) result.Set("invalidated", {wc.invalidated_rkey});
  return result;
}

}  // namespace

Port Port::Find(const Gid& gid) {
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices(ibv_get_device_list(nullptr),
                                                                     ibv_free_device_list);
  for (ibv_device** device = devices.get(); device && *device; ++device) {
    Owned<ibv_context> context(ibv_open_device(*device), ibv_close_device);
    if (!context) continue;
    std::vector<ibv_gid_entry> table(1024);
    table.resize(
        std::max<ssize_t>(0, ibv_query_gid_table(context.get(), table.data(), table.size(), 0)));
    for (const ibv_gid_entry& entry : table) {
      if (entry.gid_type != IBV_GID_TYPE_ROCE_V2 ||
          std::memcmp(entry.gid.raw, gid.data(), gid.size()))
        continue;
      MakeNonBlocking(context->async_fd);
      return {std::move(context), static_cast<uint8_t>(entry.port_num),
              static_cast<uint8_t>(entry.gid_index)};
    }
  }
  throw TargetError("no RDMA device has that address as a RoCEv2 GID; `ibv_devinfo -v` lists them");
}

DeviceVerbs::DeviceVerbs(const Port& port, const Gid& peer)
    : port_(port),
      peer_(peer),
      pd_(ibv_alloc_pd(port.context.get()), ibv_dealloc_pd),
      other_pd_(ibv_alloc_pd(port.context.get()), ibv_dealloc_pd),
      channel_(ibv_create_comp_channel(port.context.get()), ibv_destroy_comp_channel) {
  if (!pd_ || !other_pd_ || !channel_) throw TargetError("cannot create a PD or a channel");
  MakeNonBlocking(channel_->fd);
  while (TakeEvent()["errno"] == 0) continue;
}

Message DeviceVerbs::Serve(const Message& call) {
  const std::string& name = call.name();
  errno = 0;
  if (auto result = memory_.Serve(call)) return *result;
  if (call.Has("qpn")) {
    const auto found = qps_.find(call["qpn"]);
    return found == qps_.end() ? Message::Result(ENOENT) : ServeQp(found->second, call);
  }
  if (call.Has("srqn")) return ServeXrcSrq(call);
  if (name == "xrc-srq") return CreateXrcSrq(call);
  if (name == "register") return Register(call);
  if (name == "deregister") return Deregister(call);
  if (name == "create") return Create(call);
  if (name == "event") return TakeEvent();
  if (name == "notified") return Message::Result(0, {{"count", TakeNotifications()}});
  if (name != "window") return Message::Result(EOPNOTSUPP);
  ibv_mw* window = ibv_alloc_mw(pd_.get(), IBV_MW_TYPE_2);
  if (!window) return Failure();
  windows_.emplace(window->rkey >> 8, Owned<ibv_mw>(window, ibv_dealloc_mw));
  return Message::Result(0, {{"rkey", window->rkey}});
}

Message DeviceVerbs::Register(const Message& call) {
  uint8_t* start = memory_.Allocate(call["len"]);
  const auto access = static_cast<unsigned>(call["access"]);
  ibv_mr* mr = ibv_reg_mr((call["pd"] ? other_pd_ : pd_).get(), start, call["len"], access);
  if (!mr) return Failure();
  regions_.emplace(mr->lkey, Owned<ibv_mr>(mr, ibv_dereg_mr));
  return Message::Result(
      0, {{"address", reinterpret_cast<uintptr_t>(start)}, {"lkey", mr->lkey}, {"rkey", mr->rkey}});
}

Message DeviceVerbs::Deregister(const Message& call) {
  const auto region = regions_.find(call["lkey"]);
  if (region == regions_.end()) return Message::Result(EINVAL);
  const int error = ErrorOf(ibv_dereg_mr(region->second.get()));
  if (error == 0) {
    region->second.release();
    regions_.erase(region);
  }
  return Message::Result(error);
}

Message DeviceVerbs::Create(const Message& call) {
  const auto make_cq = [&] {
    return Owned<ibv_cq>(ibv_create_cq(port_.context.get(), static_cast<int>(call["cqe"]), nullptr,
                                       channel_.get(), 0),
                         ibv_destroy_cq);
  };
  Queues queues{make_cq(), make_cq(), {nullptr, ibv_destroy_qp}};
  if (!queues.send_cq || !queues.receive_cq) return Failure();
  ibv_qp_init_attr_ex init{.send_cq = queues.send_cq.get(),
                           .recv_cq = queues.receive_cq.get(),
                           .qp_type = call["xrc_send"] ? IBV_QPT_XRC_SEND : IBV_QPT_RC,
                           .comp_mask = IBV_QP_INIT_ATTR_PD,
                           .pd = pd_.get()};
  init.cap.max_send_wr = call["send_wr"];
  init.cap.max_recv_wr = call["recv_wr"];
  init.cap.max_send_sge = init.cap.max_recv_sge = call["sge"];
  init.cap.max_inline_data = call["inline"];
  if (call["srq"]) {
    ibv_srq_init_attr shared{.attr = {init.cap.max_recv_wr, init.cap.max_recv_sge}};
    if (!srq_) srq_.reset(ibv_create_srq(pd_.get(), &shared));
    if (!srq_) return Failure();
    init.srq = srq_.get();
  }
  if ((call["xrc_send"] || call["xrc_recv"]) && !Domain(false)) return Failure();
  if (call["xrc_recv"]) {
    init = {.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = Domain(false)};
  }
  queues.qp.reset(ibv_create_qp_ex(port_.context.get(), &init));
  if (!queues.qp) return Failure();
  const Message result = Message::Result(0, {{"qpn", queues.qp->qp_num},
                                             {"send_wr", init.cap.max_send_wr},
                                             {"cqe", queues.send_cq->cqe}});
  qps_.erase(result["qpn"]);
  qps_.emplace(result["qpn"], std::move(queues));
  return result;
}

ibv_xrcd* DeviceVerbs::Domain(bool other) {
  ibv_xrcd_init_attr init{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
  if (!domains_[other]) domains_[other].reset(ibv_open_xrcd(port_.context.get(), &init));
  return domains_[other].get();
}

Message DeviceVerbs::CreateXrcSrq(const Message& call) {
  ibv_xrcd* domain = Domain(call["domain"] != 0);
  if (!domain) return Failure();
  Owned<ibv_cq> cq(ibv_create_cq(port_.context.get(), kXrcSrqCapacity, nullptr, nullptr, 0),
                   ibv_destroy_cq);
  if (!cq) return Failure();
  ibv_srq_init_attr_ex init{.attr = {kXrcSrqCapacity, 1},
                            .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                         IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                            .srq_type = IBV_SRQT_XRC,
                            .pd = (call["pd"] ? other_pd_ : pd_).get(),
                            .xrcd = domain,
                            .cq = cq.get()};
  Owned<ibv_srq> srq(ibv_create_srq_ex(port_.context.get(), &init), ibv_destroy_srq);
  uint32_t number = 0;
  if (!srq || ibv_get_srq_num(srq.get(), &number) != 0) return Failure();
  xrc_srqs_.erase(number);
  xrc_srqs_.emplace(number, XrcSrq{std::move(cq), std::move(srq)});
  return Message::Result(0, {{"srqn", number}});
}

Message DeviceVerbs::ServeXrcSrq(const Message& call) {
  const auto found = xrc_srqs_.find(call["srqn"]);
  if (found == xrc_srqs_.end()) return Message::Result(ENOENT);
  auto& [cq, srq] = found->second;
  if (call.name() == "poll") return Poll(cq.get());
  if (!srq) return Message::Result(ENOENT);
  if (call.name() == "destroy") return Message::Result(ErrorOf(ibv_destroy_srq(srq.release())));
  return Message::Result(call.name() == "recv" ? ErrorOf(PostReceive(nullptr, srq.get(), call))
                                               : EINVAL);
}

Message DeviceVerbs::ServeQp(Queues& queues, const Message& call) {
  const std::string& name = call.name();
  if (name == "poll") return Poll((call["recv"] ? queues.receive_cq : queues.send_cq).get());
  ibv_qp* qp = queues.qp.get();
  if (!qp) return Message::Result(ENOENT);
  if (name == "modify") return Message::Result(ErrorOf(Modify(queues, call)));
  if (name == "post") return Message::Result(ErrorOf(Post(qp, call)));
  if (name == "recv") return Message::Result(ErrorOf(PostReceive(qp, qp->srq, call)));
  if (name == "destroy") return Message::Result(ErrorOf(ibv_destroy_qp(queues.qp.release())));
  if (name == "arm") {
    const int solicited = call["solicited"] != 0;
    const int error = ibv_req_notify_cq(queues.send_cq.get(), solicited);
    return Message::Result(
        ErrorOf(error ? error : ibv_req_notify_cq(queues.receive_cq.get(), solicited)));
  }
  if (name != "query") return Message::Result(EOPNOTSUPP);
  ibv_qp_attr now{};
  ibv_qp_init_attr init{};
  const int error = ErrorOf(ibv_query_qp(qp, &now, IBV_QP_STATE, &init));
  return Message::Result(error, {{"state", now.qp_state}, {"draining", now.sq_draining}});
}

int DeviceVerbs::Modify(Queues& queues, const Message& call) {
  if (call["state"] > IBV_QPS_ERR || call["mtu"] < 256 || call["mtu"] > 4096) return EINVAL;
  ibv_qp_attr attributes{.qp_state = static_cast<ibv_qp_state>(call["state"])};
  attributes.port_num = attributes.ah_attr.port_num = port_.number;
  attributes.ah_attr.is_global = 1;
  attributes.ah_attr.grh.sgid_index = port_.gid_index;
  attributes.ah_attr.grh.hop_limit = 64;
  std::memcpy(attributes.ah_attr.grh.dgid.raw, peer_.data(), peer_.size());
  attributes.path_mtu = static_cast<ibv_mtu>(std::bit_width(call["mtu"] / 256));
  attributes.qp_access_flags = call["access"];
  attributes.dest_qp_num = call["peer_qpn"];
  attributes.rq_psn = call["rq_psn"];
  attributes.sq_psn = call["sq_psn"];
  attributes.timeout = call["timeout"];
  attributes.retry_cnt = call["retry_cnt"];
  attributes.rnr_retry = call["rnr_retry"];
  attributes.min_rnr_timer = call["min_rnr_timer"];
  attributes.max_rd_atomic = call["max_rd_atomic"];
  attributes.max_dest_rd_atomic = call["max_dest_rd_atomic"];
  attributes.en_sqd_async_notify = call["notify"];
  const int mask = IBV_QP_STATE | MaskFor(queues.state, attributes.qp_state);
  const int result = ibv_modify_qp(queues.qp.get(), &attributes, mask);
  if (result == 0) queues.state = attributes.qp_state;
  return result;
}

int DeviceVerbs::Post(ibv_qp* qp, const Message& call) {
  std::vector<ibv_sge> sges = SgesOf(call);
  if (call["opcode"] > IBV_WR_SEND_WITH_INV) return EOPNOTSUPP;
  ibv_send_wr request{
      .wr_id = call["id"], .sg_list = sges.data(), .num_sge = static_cast<int>(sges.size())};
  request.opcode = static_cast<ibv_wr_opcode>(call["opcode"]);
  request.send_flags = call["flags"];
  request.qp_type.xrc.remote_srqn = call["remote_srqn"];
  for (const ibv_sge& sge : sges) {  // no key guards inline data, so keep it to the case's memory
    if (request.send_flags & IBV_SEND_INLINE && !memory_.Find(sge.addr, sge.length)) return EFAULT;
  }
  const auto rkey = static_cast<uint32_t>(call["rkey"]);
  switch (request.opcode) {
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      request.wr.atomic = {call["va"], call["compare"], call["swap"], rkey};
      break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      request.wr.atomic = {call["va"], call["swap"], 0, rkey};
      break;
    case IBV_WR_LOCAL_INV:
    case IBV_WR_SEND_WITH_INV:
      request.invalidate_rkey = call["invalidate"];
      break;
    case IBV_WR_BIND_MW:
      if (!windows_.contains(rkey >> 8) || !regions_.contains(call["lkey"]) || sges.empty())
        return EINVAL;
      request.bind_mw = {windows_.at(rkey >> 8).get(),
                         rkey,
                         {regions_.at(call["lkey"]).get(), sges[0].addr, sges[0].length,
                          static_cast<unsigned>(call["access"])}};
      request.num_sge = 0;
      break;
    default:
      request.imm_data = htobe32(call["imm"]);
      request.wr.rdma = {call["va"], rkey};
  }
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(qp, &request, &refused);
}

Message DeviceVerbs::TakeEvent() {
  ibv_async_event event;
  if (ibv_get_async_event(port_.context.get(), &event) != 0) return Message::Result(EAGAIN);
  ibv_ack_async_event(&event);
  return Message::Result(0, {{"type", event.event_type}});
}

uint64_t DeviceVerbs::TakeNotifications() {
  uint64_t count = 0;
  ibv_cq* cq = nullptr;
  for (void* owner = nullptr; ibv_get_cq_event(channel_.get(), &cq, &owner) == 0; ++count) {
    ibv_ack_cq_events(cq, 1);
  }
  return count;
}

}  // namespace softrvt::conformance
