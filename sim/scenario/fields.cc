#include "sim/scenario/fields.h"

#include <algorithm>
#include <bit>

#include "bazel/absl_strings.h"
#include "net/fault/units.h"
#include "rvt/wire/header.h"

namespace softrvt::sim {
namespace {

using Words = Field::Words;
constexpr uint32_t kGibibyte = 1 << 30;

// `parse` gives an optional value.
template <typename T, typename Parse, typename Format>
Field Scalar(const char* key, T& value, std::string expected, Parse parse, Format format) {
  return {key, std::move(expected), [&value, format] { return Words{format(value)}; },
          [&value, parse](const Words& words) {
            const auto parsed = parse(words[0]);
            if (parsed) value = static_cast<T>(*parsed);
            return parsed.has_value();
          }};
}

std::string Decimal(uint64_t number) { return std::to_string(number); }

auto Within(std::optional<uint64_t> (*parse)(std::string_view), uint64_t low, uint64_t high) {
  return [=](const std::string& word) {
    const std::optional<uint64_t> number = parse(word);
    return number >= low && number <= high ? number : std::nullopt;
  };
}

template <typename T>
Field Count(const char* key, T& value, uint64_t low, uint64_t high) {
  return Scalar(key, value, "a whole number from " + Decimal(low) + " to " + Decimal(high),
                Within(net::ParseCount, low, high), Decimal);
}

template <typename T>
Field Size(const char* key, T& value, uint64_t low = 0) {
  return Scalar(key, value, std::string(net::kSizeSyntax) + ", from " + Decimal(low) + " to 1GiB",
                Within(net::ParseSize, low, kGibibyte), Decimal);
}

Field PacketSize(const char* key, uint32_t& value) {
  const auto parse = [](const std::string& word) {
    const std::optional<uint64_t> size = Within(net::ParseSize, 256, 4096)(word);
    return size && std::has_single_bit(*size) ? size : std::nullopt;
  };
  return Scalar(key, value, "256, 512, 1024, 2048 or 4096", parse, Decimal);
}

Field Sizes(const char* key, std::vector<uint32_t>& sizes) {
  const auto get = [&sizes] {
    Words words;
    for (const uint32_t size : sizes) words.push_back(Decimal(size));
    return words;
  };
  const auto set = [&sizes](const Words& words) {
    std::vector<uint32_t> parsed;
    for (const std::string& word : words) {
      const std::optional<uint64_t> size = Within(net::ParseSize, 0, kGibibyte)(word);
      if (!size || parsed.size() == kMaxSges) return false;
      parsed.push_back(*size);
    }
    sizes = parsed;
    return true;
  };
  return {.key = key,
          .expected = net::kSizeSyntax + (" up to 1GiB, or a list of up to " + Decimal(kMaxSges)),
          .get = get,
          .set = set,
          .is_list = true};
}

Field Span(const char* key, rvt::Duration& value) {
  return Scalar(key, value, net::kDurationSyntax, net::ParseDuration, net::FormatDuration);
}

Field Instant(const char* key, rvt::Time& value) {
  const auto parse = [](const std::string& word) -> std::optional<rvt::Time> {
    if (word == "never") return rvt::kNever;
    const std::optional<rvt::Duration> since_start = net::ParseDuration(word);
    return since_start ? std::optional(rvt::Time(*since_start)) : std::nullopt;
  };
  const auto format = [](rvt::Time time) {
    return time == rvt::kNever ? "never" : net::FormatDuration(time.time_since_epoch());
  };
  return Scalar(key, value, std::string("never, or ") + net::kDurationSyntax, parse, format);
}

Field Probability(const char* key, double& value) {
  return Scalar(key, value, net::kProbabilitySyntax, net::ParseProbability, net::FormatProbability);
}

Field Rate(const char* key, uint64_t& value) {
  return Scalar(key, value, std::string(net::kRateSyntax) + ", at least 1kbit/s",
                Within(net::ParseRate, 1000, UINT64_MAX), net::FormatRate);
}

// `names` are in the order of the values.
template <typename T>
Field Choice(const char* key, T& value, const std::vector<std::string>& names) {
  const std::string expected =
      absl::StrCat(absl::StrJoin(names.begin(), names.end() - 1, ", "), " or ", names.back());
  const auto parse = [names](const std::string& word) -> std::optional<int> {
    std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(word));
    std::ranges::replace(name, '_', '-');
    const auto found = std::ranges::find(names, name);
    return found == names.end() ? std::nullopt : std::optional<int>(found - names.begin());
  };
  return Scalar(key, value, expected, parse,
                [names](T chosen) { return names[static_cast<int>(chosen)]; });
}

Field Flag(const char* key, bool& value) { return Choice(key, value, {"false", "true"}); }

Field Text(const char* key, std::string& value, const char* expected, bool (*allowed)(char)) {
  const auto parse = [allowed](const std::string& word) {
    return std::ranges::all_of(word, allowed) ? std::optional(word) : std::nullopt;
  };
  Field field = Scalar(key, value, expected, parse, std::identity());
  field.is_text = true;
  return field;
}

Field Label(const char* key, std::string& value) {
  return Text(key, value, "a name of letters, digits, '-', '_' and '.'",
              [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.'; });
}

Field End(Side& side) { return Choice("end", side, {"from", "to"}); }

// A value of `to` that is otherwise that of `from`. `make` gives the field for a plain value.
template <typename T, typename Make>
Field OrSame(std::optional<T>& value, Make make) {
  T unused{};
  Field field = make(unused);
  field.expected = "same, or " + field.expected;
  field.get = [&value, make] { return value ? make(*value).get() : Words{"same"}; };
  field.set = [&value, make](const Words& words) {
    T parsed{};
    const bool same = absl::EqualsIgnoreCase(words[0], "same");
    if (!same && !make(parsed).set(words)) return false;
    value = same ? std::nullopt : std::optional(parsed);
    return true;
  };
  return field;
}

Field PeerCount(const char* key, std::optional<uint8_t>& value, uint8_t low, uint8_t high) {
  return OrSame(value, [=](uint8_t& plain) { return Count(key, plain, low, high); });
}

Field Required(Field field) {
  field.required = true;
  return field;
}

std::vector<Field> After(Between& between, std::vector<Field> fields) {
  fields.insert(fields.begin(), {Label("from", between.from), Label("to", between.to),
                                 Flag("one_way", between.one_way)});
  return fields;
}

}  // namespace

std::vector<Field> FieldsOf(Scenario& scenario) {
  return {Text("description", scenario.description, "text", [](char) { return true; }),
          Count("seed", scenario.seed, 0, UINT64_MAX),
          Choice("recovery", scenario.recovery, {"classic", "adaptive"})};
}

std::vector<Field> FieldsOf(HostSpec& host) {
  return {Required(Label("name", host.name)),
          Size("send_window", host.engine.send_window_bytes, 1),
          Size("sink_budget", host.engine.sink_budget_bytes, 1),
          Span("budget_patience", host.engine.budget_patience),
          Span("completion_delay", host.engine.send_completion_delay),
          Span("tick", host.tick),
          Count("batch", host.batch, 1, 1024)};
}

std::vector<Field> FieldsOf(tid::Config& tid) {
  return {Flag("enabled", tid.enabled),
          PacketSize("page", tid.page_bytes),
          Size("min_transfer", tid.min_transfer_bytes, 1),
          Count("segment_pages", tid.segment_pages, 1, 2048),
          Count("entry_pages", tid.entry_pages, 1, 2047),
          Count("max_write", tid.max_write, 1, 7),
          Count("max_read", tid.max_read, 1, 7),
          Count("flows", tid.flows, 1, tid::kMaxFlows),
          Count("entries", tid.entries, 1, 1024),
          Count("flow_packets", tid.flow_packets, 1, 2047),
          Rate("rnr_rate", tid.link_bits_per_second)};
}

std::vector<Field> FieldsOf(PairSpec& pair) {
  return {Label("name", pair.name),
          Choice("type", pair.type, {"rc", "uc", "ud", "xrc"}),
          Label("from", pair.from),
          Label("to", pair.to),
          PacketSize("mtu", pair.mtu),
          Count("psn", pair.psn, 0, rvt::kMask24),
          Count("peer_psn", pair.peer_psn, 0, rvt::kMask24),
          Count("send_queue", pair.send_queue, 1, 16384),
          Count("timeout", pair.timeout, 0, 31),
          Count("retry_count", pair.retry_count, 0, 7),
          Count("rnr_retry", pair.rnr_retry, 0, 7),
          Count("min_rnr_timer", pair.min_rnr_timer, 0, 31),
          Count("max_rd_atomic", pair.max_rd_atomic, 1, rvt::kMaxRdAtomic),
          OrSame(pair.peer_mtu, [](uint32_t& mtu) { return PacketSize("peer_mtu", mtu); }),
          PeerCount("peer_timeout", pair.peer_timeout, 0, 31),
          PeerCount("peer_retry_count", pair.peer_retry_count, 0, 7),
          PeerCount("peer_rnr_retry", pair.peer_rnr_retry, 0, 7),
          PeerCount("peer_min_rnr_timer", pair.peer_min_rnr_timer, 0, 31),
          PeerCount("peer_max_rd_atomic", pair.peer_max_rd_atomic, 1, rvt::kMaxRdAtomic),
          Flag("srq", pair.srq),
          Flag("cm", pair.cm),
          Flag("reject", pair.reject),
          Label("reuses", pair.reuses)};
}

std::vector<Field> FieldsOf(WorkSpec& work) {
  return {
      Label("qp", work.qp),
      End(work.side),
      Span("at", work.at),
      Required(Choice("op", work.operation,
                      {"send", "send-with-imm", "send-with-inv", "write", "write-with-imm", "read",
                       "compare-swap", "fetch-add", "atomic-write", "local-inv", "bind"})),
      Count("count", work.count, 1, 1'000'000),
      Sizes("size", work.sizes),
      Count("skew", work.skew, 0, 4095),
      Size("offset", work.offset),
      Flag("signaled", work.signaled),
      Flag("fenced", work.fenced),
      Flag("inline", work.inline_data),
      Flag("solicited", work.solicited),
      Flag("mr_per_sge", work.mr_per_sge),
      Span("receive_at", work.receive_at),
      Sizes("receive_size", work.receive_sizes),
      Count("window", work.window, 0, UINT32_MAX),
      Count("window_type", work.window_type, 1, 2),
      Choice("defect", work.defect,
             {"none", "bad-lkey", "bad-rkey", "past-end", "wrapping-address", "misaligned"})};
}

std::vector<Field> FieldsOf(EventSpec& event) {
  return {Label("qp", event.qp),
          End(event.side),
          Span("at", event.at),
          Required(Choice("action", event.action,
                          {"error", "reset", "destroy", "pause", "deregister-target",
                           "deregister-buffer", "deregister-receive", "reregister-target", "arm-cq",
                           "arm-cq-solicited", "resize-cq", "arm-srq"})),
          Span("duration", event.duration),
          Count("limit", event.limit, 1, 1'000'000)};
}

std::vector<Field> FieldsOf(LinkSpec& spec) {
  net::Link& link = spec.link;
  return After(spec.between, {Span("delay", link.delay), Span("jitter", link.jitter),
                              Rate("rate", link.bits_per_second), Size("queue", link.queue_bytes),
                              Size("mtu", link.mtu)});
}

std::vector<Field> FieldsOf(PartitionSpec& partition) {
  return After(partition.between, {Span("at", partition.at), Span("duration", partition.duration)});
}

std::vector<Field> FieldsOf(net::FaultPlan& faults) {
  return {Probability("loss", faults.loss),
          Probability("dup", faults.duplicate),
          Probability("reorder", faults.reorder),
          Probability("corrupt", faults.corrupt),
          Probability("burst", faults.burst),
          Count("burst_packets", faults.burst_packets, 1, 1'000'000),
          Probability("stale", faults.stale),
          Span("stale_delay", faults.stale_delay),
          Instant("heal", faults.heal)};
}

}  // namespace softrvt::sim
