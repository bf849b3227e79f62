#include "sim/scenario/scenario.h"

#include <algorithm>
#include <numeric>

namespace softrvt::sim {

using enum rvt::Operation;

EndAttributes PairSpec::AttributesOf(Side side) const {
  const auto pick = [side](auto own, auto peer) {
    return side == Side::kTo ? peer.value_or(own) : own;
  };
  return {pick(mtu, peer_mtu),
          pick(timeout, peer_timeout),
          pick(retry_count, peer_retry_count),
          pick(rnr_retry, peer_rnr_retry),
          pick(min_rnr_timer, peer_min_rnr_timer),
          pick(max_rd_atomic, peer_max_rd_atomic)};
}

uint64_t WorkSpec::length() const {
  return is_atomic() ? sizeof(uint64_t) : std::accumulate(sizes.begin(), sizes.end(), uint64_t{0});
}

bool WorkSpec::is_atomic() const {
  return operation == kCompareSwap || operation == kFetchAdd || operation == kAtomicWrite;
}

bool WorkSpec::is_local() const {
  return operation == kBindWindow || operation == kLocalInvalidate;
}

bool WorkSpec::is_write() const { return operation == kWrite || operation == kWriteWithImmediate; }

bool WorkSpec::fetches() const {
  return operation == kRead || operation == kCompareSwap || operation == kFetchAdd;
}

bool WorkSpec::has_remote_address() const {
  return is_write() || is_atomic() || operation == kRead;
}

bool WorkSpec::takes_receive() const {
  return operation == kSend || operation == kSendWithImmediate ||
         operation == kSendWithInvalidate || operation == kWriteWithImmediate;
}

bool Between::Covers(const std::string& sender, const std::string& receiver) const {
  const auto leads = [this](const std::string& first, const std::string& second) {
    return (from.empty() || from == first) && (to.empty() || to == second);
  };
  return leads(sender, receiver) || (!one_way && leads(receiver, sender));
}

const HostSpec* Scenario::FindHost(const std::string& name) const {
  const auto host = std::ranges::find(hosts, name, &HostSpec::name);
  return host == hosts.end() ? nullptr : &*host;
}

PairIndex::PairIndex(const Scenario& scenario) {
  for (const PairSpec& pair : scenario.pairs) pairs_.emplace(pair.name, &pair);
}

const PairSpec* PairIndex::Find(std::string_view name) const {
  const auto pair = pairs_.find(name);
  return pair == pairs_.end() ? nullptr : pair->second;
}

}  // namespace softrvt::sim
