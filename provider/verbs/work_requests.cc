// The ibv_wr_* calls. Requests are built as ibv_send_wr, and ibv_wr_complete posts them together.
#include "provider/verbs/failable.h"
#include "provider/verbs/post.h"

namespace softrvt::provider::verbs {
namespace {

WorkBatch& BatchOf(ibv_qp_ex* qp) { return *static_cast<Qp*>(qp)->batch; }

// These calls return nothing, so ibv_wr_complete reports the first thing that went wrong.
template <auto kStep, typename... Arguments>
void Step(ibv_qp_ex* qp, Arguments... arguments) {
  WorkBatch& batch = BatchOf(qp);
  try {
    if (!batch.error) kStep(qp, arguments...);
  } catch (const std::bad_alloc&) {
    batch.error = ENOMEM;
  }
}

ibv_send_wr& Begin(ibv_qp_ex* qp, ibv_wr_opcode opcode) {
  ibv_send_wr& wr = BatchOf(qp).requests.emplace_back().wr;
  wr.wr_id = qp->wr_id;
  wr.opcode = opcode;
  wr.send_flags = qp->wr_flags & ~IBV_SEND_INLINE;  // here the data setter decides
  return wr;
}

ibv_send_wr& BeginRdma(ibv_qp_ex* qp, ibv_wr_opcode opcode, uint32_t rkey, uint64_t address) {
  ibv_send_wr& wr = Begin(qp, opcode);
  wr.wr.rdma = {address, rkey};
  return wr;
}

WorkBatch::Request* Current(WorkBatch& batch) {
  if (!batch.requests.empty()) return &batch.requests.back();
  batch.error = Refuse(EINVAL, "an ibv_wr_set_* call came before any operation");
  return nullptr;
}

void SetSgeList(ibv_qp_ex* qp, size_t count, const ibv_sge* list) {
  WorkBatch& batch = BatchOf(qp);
  WorkBatch::Request* request = Current(batch);
  if (!request) return;
  const int bounded = static_cast<int>(std::min<size_t>(count, INT32_MAX));
  batch.error = CheckSgeList(list, bounded, kMaxSges);
  if (batch.error) return;
  request->wr.num_sge = bounded;
  request->wr.send_flags &= ~IBV_SEND_INLINE;
  request->data_offset = batch.sges.size();
  batch.sges.insert(batch.sges.end(), list, list + count);
}

void SetSge(ibv_qp_ex* qp, uint32_t lkey, uint64_t address, uint32_t length) {
  const ibv_sge sge = {address, length, lkey};
  SetSgeList(qp, 1, &sge);
}

void CopyData(WorkBatch& batch, std::span<const ibv_data_buf> pieces) {
  WorkBatch::Request* request = Current(batch);
  if (!request) return;
  request->wr.send_flags |= IBV_SEND_INLINE;
  request->data_offset = batch.inline_bytes.size();
  request->inline_length = 0;
  for (const ibv_data_buf& piece : pieces) {
    if (piece.length > adapter.max_inline_data - request->inline_length) {
      batch.error = Refuse(EINVAL, "inline data is longer than max_inline_data");
      return;
    }
    const auto* bytes = static_cast<const uint8_t*>(piece.addr);
    batch.inline_bytes.insert(batch.inline_bytes.end(), bytes, bytes + piece.length);
    request->inline_length += piece.length;
  }
}

void SetInlineList(ibv_qp_ex* qp, size_t count, const ibv_data_buf* pieces) {
  CopyData(BatchOf(qp), {pieces, count});
}

void SetInline(ibv_qp_ex* qp, void* address, size_t length) {
  const ibv_data_buf piece = {address, length};
  SetInlineList(qp, 1, &piece);
}

void SetUdAddress(ibv_qp_ex* qp, ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
  if (WorkBatch::Request* request = Current(BatchOf(qp))) request->wr.wr.ud = {ah, qpn, qkey};
}

void SetXrcSrq(ibv_qp_ex* qp, uint32_t number) {
  if (WorkBatch::Request* request = Current(BatchOf(qp)))
    request->wr.qp_type.xrc.remote_srqn = number;
}

void Send(ibv_qp_ex* qp) { Begin(qp, IBV_WR_SEND); }
void SendWithImmediate(ibv_qp_ex* qp, __be32 data) {
  Begin(qp, IBV_WR_SEND_WITH_IMM).imm_data = data;
}
void SendWithInvalidate(ibv_qp_ex* qp, uint32_t rkey) {
  Begin(qp, IBV_WR_SEND_WITH_INV).invalidate_rkey = rkey;
}
void Invalidate(ibv_qp_ex* qp, uint32_t rkey) {
  Begin(qp, IBV_WR_LOCAL_INV).invalidate_rkey = rkey;
}
void Bind(ibv_qp_ex* qp, ibv_mw* mw, uint32_t rkey, const ibv_mw_bind_info* info) {
  Begin(qp, IBV_WR_BIND_MW).bind_mw = {mw, rkey, *info};
}
void Read(ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
  BeginRdma(qp, IBV_WR_RDMA_READ, rkey, address);
}
void Write(ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
  BeginRdma(qp, IBV_WR_RDMA_WRITE, rkey, address);
}
void WriteWithImmediate(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, __be32 data) {
  BeginRdma(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address).imm_data = data;
}
void AtomicWrite(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, const void* value) {
  BeginRdma(qp, IBV_WR_ATOMIC_WRITE, rkey, address);
  SetInline(qp, const_cast<void*>(value), sizeof(uint64_t));
}
void CompareSwap(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t compare, uint64_t swap) {
  Begin(qp, IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap, rkey};
}
void FetchAdd(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t add) {
  Begin(qp, IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, add, 0, rkey};
}

void Start(ibv_qp_ex* qp) { BatchOf(qp).mutex.lock(); }

void Abort(ibv_qp_ex* qp) {
  WorkBatch& batch = BatchOf(qp);
  batch.requests.clear();
  batch.sges.clear();
  batch.inline_bytes.clear();
  batch.error = 0;
  batch.mutex.unlock();
}

// Points each request at its data, now that the vectors have stopped moving.
void AttachData(WorkBatch& batch) {
  batch.sges.reserve(batch.sges.size() + batch.requests.size());
  for (WorkBatch::Request& request : batch.requests) {
    if (request.wr.send_flags & IBV_SEND_INLINE) {
      const auto start =
          reinterpret_cast<uintptr_t>(batch.inline_bytes.data()) + request.data_offset;
      request.wr.sg_list =
          &batch.sges.emplace_back(ibv_sge{start, static_cast<uint32_t>(request.inline_length)});
      request.wr.num_sge = 1;
    } else {
      request.wr.sg_list = batch.sges.data() + request.data_offset;
    }
  }
}

// All that can be known beforehand is checked first, so that a failed batch posts nothing.
int PostBatch(ibv_qp* handle) {
  Qp* qp = &Qp::Of(handle);
  WorkBatch& batch = *qp->batch;
  if (batch.error) return batch.error;
  if (const int error = CheckUsable(*qp->device)) return error;
  AttachData(batch);
  for (const WorkBatch::Request& request : batch.requests) {
    if (const int error = CheckSend(*qp, request.wr)) return error;
  }
  const Device::Lock lock(*qp->device);
  // With no room at all the engine refuses the first request, and can tell why.
  const uint32_t room = qp->device->engine().FreeSendSlots(*qp->queue);
  if (room > 0 && room < batch.requests.size()) {
    return Refuse(ENOMEM, "QP 0x%06x: the send queue has room for %u requests, not %zu",
                  qp->qp_base.qp_num, room, batch.requests.size());
  }
  // If the first is refused, nothing has been posted yet.
  for (size_t i = 1; i < batch.requests.size(); ++i) {
    if (const int error = CheckWithEngine(*qp, batch.requests[i].wr)) return error;
  }
  for (const WorkBatch::Request& request : batch.requests) {
    if (const int error = Submit(*qp, request.wr)) return error;
  }
  qp->device->SendPosted(batch.requests.size());
  return 0;
}

int Complete(ibv_qp_ex* qp) {
  const int error = Failable<"ibv_post_send", PostBatch>(&qp->qp_base);
  Abort(qp);
  return error ? errno = error : 0;
}

}  // namespace

void AddWorkRequestCalls(Qp& qp) {
  qp.batch = std::make_unique<WorkBatch>();
  qp.wr_start = Start;
  qp.wr_complete = Complete;
  qp.wr_abort = Abort;
  qp.wr_send = Step<Send>;
  qp.wr_send_imm = Step<SendWithImmediate>;
  qp.wr_send_inv = Step<SendWithInvalidate>;
  qp.wr_local_inv = Step<Invalidate>;
  qp.wr_bind_mw = Step<Bind>;
  qp.wr_rdma_read = Step<Read>;
  qp.wr_rdma_write = Step<Write>;
  qp.wr_rdma_write_imm = Step<WriteWithImmediate>;
  qp.wr_atomic_cmp_swp = Step<CompareSwap>;
  qp.wr_atomic_fetch_add = Step<FetchAdd>;
  if (abi::HasAtomicWrite()) qp.wr_atomic_write = Step<AtomicWrite>;
  qp.wr_set_ud_addr = Step<SetUdAddress>;
  qp.wr_set_xrc_srqn = Step<SetXrcSrq>;
  qp.wr_set_sge = Step<SetSge>;
  qp.wr_set_sge_list = Step<SetSgeList>;
  qp.wr_set_inline_data = Step<SetInline>;
  qp.wr_set_inline_data_list = Step<SetInlineList>;
  abi::MarkExtended(qp);
}

}  // namespace softrvt::provider::verbs
