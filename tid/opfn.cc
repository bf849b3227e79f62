#include "tid/opfn.h"

namespace softrvt::tid {

// TID-02
void Opfn::OnBit() {
  seen_bit_ = true;
  if (exchanged_) return;
  wanted_ = true;
  peer_.qp.Wake();
}

// TID-11, TID-99
void Opfn::OnReadyToSend() { wanted_ |= enabled_ && seen_bit_; }

void Opfn::OnStarted() {
  wanted_ = false;
  in_flight_ = true;
}

// TID-03
void Opfn::BuildRequest(rvt::PacketWriter& writer, rvt::Psn psn, bool again) {
  if (repeats_) ++*repeats_;
  rvt::Header header = peer_.connection.NewHeader(psn);
  header.opcode = rvt::Opcode::kCompareSwap;
  header.ack_request = true;
  header.reth.address = kOpfnAddress;
  header.compare = peer_.LocalParameters()->Encode();
  writer.Begin(header, 0);
  peer_.connection.Send(writer, peer_.qp.TagControl(rvt::PacketKind::kOpfnRequest, again));
}

bool Opfn::NoteLostAnswer() {
  constexpr uint32_t kMostFreeRepeats = 8;  // as many attempts as any retry_cnt allows
  repeats_ = repeats_.value_or(0);
  return repeats_ < kMostFreeRepeats;
}

void Opfn::OnAnswer(uint64_t word) {
  in_flight_ = false;
  Learn(word);
}

// TID-05 to TID-07
std::optional<uint64_t> Opfn::Answer(const rvt::Header& atomic) {
  if (atomic.opcode != rvt::Opcode::kCompareSwap || atomic.reth.address != kOpfnAddress)
    return std::nullopt;
  if (!exchanged_) wanted_ = false;
  Learn(atomic.compare);
  return enabled_ ? peer_.LocalParameters()->Encode()
                  : atomic.compare & Parameters::kCapabilityMask;
}

void Opfn::Learn(uint64_t word) {
  const std::optional<Parameters> remote = Parameters::Decode(word);
  exchanged_ = true;
  enabled_ = remote && peer_.LocalParameters();
  if (!enabled_) return;
  peer_.remote = *remote;
  if (!std::exchange(knows_peer_, true)) peer_.qp.Note(rvt::Mark::kOpfnNegotiated);
}

}  // namespace softrvt::tid
