// Where libibverbs enters the provider, and where its parts are put together from the settings.
#include <unwind.h>

#include <cerrno>
#include <cstring>

#include "check/live/attach.h"
#include "provider/link/fabric/fabric_link.h"
#include "provider/link/socket_address.h"
#include "provider/link/udp/udp_link.h"
#include "provider/log.h"
#include "provider/process/process.h"
#include "provider/recording.h"
#include "provider/schedule/real_scheduler.h"
#include "provider/shim/hooks.h"
#include "provider/ucma/node.h"
#include "provider/verbs/driver.h"
#include "provider/virtual/virtual_scheduler.h"
#include "topology/settings.h"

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

// Null, with errno set and the reason printed, on failure.
std::unique_ptr<Link> MakeLink() {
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

rvt::Config MakeEngineConfig() {
  rvt::Config config;
  config.min_ack_timeout = settings->min_ack_timeout.value_or(
      settings->virtual_time ? rvt::Duration() : kAckTimeoutFloor);
  config.never_give_up = settings->never_give_up;
  config.send_completion_delay = check::SendCompletionDelay(*settings);
  config.standard_roce = settings->roce;
  return config;
}

Device::Config MakeDeviceConfig() {
  return {.address = OwnAddress(),
          .engine = MakeEngineConfig(),
          .tid = {.enabled = settings->tid, .link_bits_per_second = kNominalLinkSpeed},
          .faults = settings->faults};
}

std::unique_ptr<Process> BuildVirtualProcess(replay::Api& job) {
  SharedNetwork* const network = SharedNetwork::Open(job);
  if (!network) return nullptr;
  auto owned = std::make_unique<VirtualScheduler>(job, *network);
  VirtualScheduler& scheduler = *owned;
  auto process = std::make_unique<Process>(std::move(owned));
  Device::Config config = MakeDeviceConfig();
  std::unique_ptr<Link> link = scheduler.MakeLink(config);
  if (!link) return nullptr;
  scheduler.Drive(process->AddDevice(config, std::move(link)));
  job.SetUnseen(true);
  StartRecording(*process, *settings, network->CountNamesakes());
  job.SetUnseen(false);
  return process;
}

std::unique_ptr<Process> BuildRealProcess() {
  auto process = std::make_unique<Process>(std::make_unique<RealScheduler>());
  std::unique_ptr<Link> link = MakeLink();
  if (!link) return nullptr;
  process->AddDevice(MakeDeviceConfig(), std::move(link));
  StartRecording(*process, *settings);
  return process;
}

std::unique_ptr<Process> BuildProcess() {
  std::unique_ptr<Process> process =
      settings->virtual_time ? BuildVirtualProcess(*FindJob()) : BuildRealProcess();
  if (!process) return nullptr;
  check::AttachDiagnostics(*process, *settings);
  return process;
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
  if (loaded->virtual_time && !FindJob()) return Warn("%s", topology::kVirtualNeedsLauncher);
  settings = loaded.release();
  PrimeUnwinder();
  ExplainRefusals(settings->verbose);
  Process::Install(BuildProcess);
  ucma::RegisterNode(settings->never_give_up);
  verbs::RegisterDevice(settings->allow_untested_rdma_core);
}

}  // namespace
}  // namespace softrvt::provider
