// Where libibverbs enters the provider, and where its parts are put together from the settings.
#include <unwind.h>

#include <cerrno>
#include <cstring>

#include "check/live/attach.h"
#include "provider/device/device.h"
#include "provider/exit_stats.h"
#include "provider/link/fabric/fabric_link.h"
#include "provider/link/faulty_link.h"
#include "provider/link/socket_address.h"
#include "provider/link/udp/udp_link.h"
#include "provider/log.h"
#include "provider/shim/hooks.h"
#include "provider/ucma/node.h"
#include "provider/verbs/driver.h"
#include "provider/virtual/timekeeper.h"
#include "topology/settings.h"
#include "trace/recorder.h"

namespace softrvt::provider {
namespace {

// With the usual seven retries, this rides out a peer that is kept off the CPU for 130 ms.
constexpr rvt::Duration kAckTimeoutFloor = std::chrono::milliseconds(16);

// It only scales the RNR delays of TID-48, which assume that each QP ahead keeps its flow for a
// whole generation. Turns are an eighth of that (TID-26), so at the true speed flows would lie
// idle.
constexpr uint64_t kNominalLinkSpeed = 400'000'000'000;

const topology::Settings* settings;  // never destroyed: the progress thread outlives static objects

rvt::IpAddress OwnAddress() { return settings->address.value_or(UdpOptions().address); }

class Recording final : public Component {
 public:
  explicit Recording(std::unique_ptr<trace::Recorder> recorder) : recorder_(std::move(recorder)) {}
  trace::Recorder& recorder() { return *recorder_; }

 private:
  std::unique_ptr<trace::Recorder> recorder_;
};

// Sends the packets that faults have held back, when they are due.
class HeldPackets final : public Component {
 public:
  explicit HeldPackets(FaultyLink& link) : link_(link) {}
  rvt::Time NextDeadline() const override { return link_.NextDeadline(); }
  void RunTimers() override { link_.Send({}); }

 private:
  FaultyLink& link_;
};

// Null, with errno set and the reason printed, on failure.
std::unique_ptr<Link> MakeLink() {
  if (settings->virtual_time) {
    return std::make_unique<VirtualLink>(OwnAddress(), SeedOfThisProcess(settings->faults.seed));
  }
  if (settings->link != "udp") {
    const size_t colon = settings->link.find(':');
    const std::string provider =
        colon == std::string::npos ? "udp" : settings->link.substr(colon + 1);
    std::string error;
    std::unique_ptr<Link> link = MakeFabricLink(OwnAddress(), provider, error);
    if (!link) Warn("--link libfabric: %s", error.c_str());
    return link;
  }
  UdpOptions options = {
      .address = OwnAddress(), .offloads = settings->offloads, .standard_roce = settings->roce};
  if (settings->rcvbuf_bytes)
    options.receive_buffer_bytes = static_cast<int>(*settings->rcvbuf_bytes);
  std::unique_ptr<Link> link = MakeUdpLink(options);
  if (!link)
    Warn("cannot open a UDP socket on %s: %s", TextOf(OwnAddress()).c_str(), strerror(errno));
  return link;
}

rvt::Config MakeEngineConfig(const Link& link) {
  rvt::Config config;
  FitBudgets(link, config);
  config.min_ack_timeout = settings->min_ack_timeout.value_or(
      settings->virtual_time ? rvt::Duration() : kAckTimeoutFloor);
  config.never_give_up = settings->never_give_up;
  config.send_completion_delay = check::SendCompletionDelay(*settings);
  config.standard_roce = settings->roce;
  return config;
}

net::FaultListener* StartRecording(Device& device) {
  if (settings->output_directory.empty()) {
    if (const std::string lost = NeedsLauncher(*settings); !lost.empty()) Warn("%s", lost.c_str());
    if (settings->stats_file.empty()) return nullptr;
    auto stats = std::make_unique<ExitStats>(device.engine(), settings->stats_file);
    return &device.Attach(std::move(stats)).fault_listener();
  }
  trace::Recorder::Options options = {.directory = settings->output_directory,
                                      .capture = !settings->pcap_file.empty(),
                                      .trace = !settings->trace_file.empty()};
  if (settings->virtual_time) {
    options.detail = trace::Detail::kRepeatable;
    options.clock = [&device] { return device.link().Now().time_since_epoch(); };
  }
  auto recorder = trace::Recorder::Start(device.engine(), options);
  if (recorder) return &device.Attach(std::make_unique<Recording>(std::move(recorder))).recorder();
  Warn("this process will not be counted or traced: %s: %s", settings->output_directory.c_str(),
       strerror(errno));
  return nullptr;
}

// No other thread can see the device yet, so its lock is not needed.
void AttachComponents(Device& device) {
  net::FaultListener* recorder = StartRecording(device);
  check::AttachDiagnostics(device, *settings);
  if (auto* faults = dynamic_cast<FaultyLink*>(&device.link())) {
    faults->SetListener(recorder);
    device.Attach(std::make_unique<HeldPackets>(*faults));
  }
}

std::unique_ptr<Device> BuildDevice() {
  std::unique_ptr<Link> link = MakeLink();
  if (!link) return nullptr;
  auto* virtual_link = dynamic_cast<VirtualLink*>(link.get());
  if (!settings->faults.empty())
    link = std::make_unique<FaultyLink>(std::move(link), settings->faults);
  const rvt::Config config = MakeEngineConfig(*link);
  auto device = std::make_unique<Device>(
      std::move(link), OwnAddress(), config,
      tid::Config{.enabled = settings->tid, .link_bits_per_second = kNominalLinkSpeed});
  AttachComponents(*device);
  if (virtual_link) device->Attach(std::make_unique<Timekeeper>(*device, *virtual_link));
  return device;
}

// pthread_cancel unwinds our frames with the system's unwinder, which calls into the copy that is
// linked in here. That copy aborts unless it has run once.
void PrimeUnwinder() {
  _Unwind_Backtrace([](_Unwind_Context*, void*) { return _URC_END_OF_STACK; }, nullptr);
}

[[gnu::constructor]] void OnLoad() {
  if (!shim::Find()) {
    return Warn("libsoftrvt-shim.so is not in LD_PRELOAD; start the program with `softrvt run`");
  }
  auto loaded = std::make_unique<topology::Settings>();
  if (const std::string error = LoadSettings(*loaded); !error.empty())
    return Warn("%s", error.c_str());
  settings = loaded.release();
  PrimeUnwinder();
  ExplainRefusals(settings->verbose);
  if (settings->virtual_time) InterceptWaits();
  Device::Install(BuildDevice);
  ucma::RegisterNode(settings->never_give_up);
  verbs::RegisterDevice(settings->allow_untested_rdma_core);
}

}  // namespace
}  // namespace softrvt::provider
