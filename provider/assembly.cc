// Where libibverbs enters the provider, and where its parts are put together from the settings.
#include <unistd.h>
#include <unwind.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>

#include "check/live/attach.h"
#include "check/live/layer.h"
#include "provider/link/fabric/fabric_link.h"
#include "provider/link/shm/shm_link.h"
#include "provider/link/socket_address.h"
#include "provider/link/udp/udp_link.h"
#include "provider/log.h"
#include "provider/process/call_log.h"
#include "provider/process/failures.h"
#include "provider/process/inventory.h"
#include "provider/process/process.h"
#include "provider/recording.h"
#include "provider/schedule/real_scheduler.h"
#include "provider/shim/hooks.h"
#include "provider/timeout_hint.h"
#include "provider/ucma/node.h"
#include "provider/verbs/driver.h"
#include "provider/virtual/virtual_scheduler.h"
#include "topology/process_tree.h"
#include "topology/settings.h"

namespace softrvt::provider {
namespace {

// With the usual seven retries, this rides out a peer that is kept off the CPU for 130 ms.
constexpr rvt::Duration kAckTimeoutFloor = std::chrono::milliseconds(16);
// A real peer often answers this late, because it has to be woken or is holding its ACK.
constexpr rvt::Duration kProbeTimeoutFloor = std::chrono::microseconds(500);

const topology::Settings* settings;  // never destroyed: the progress thread outlives static objects
pid_t loader;  // the process that loaded us, of which this may be a forked child

// Null, with errno set and the reason printed, on failure.
std::unique_ptr<Link> MakeLink(const rvt::IpAddress& address) {
  if (settings->link == "shm") {
    ShmOptions options = {.address = address};
    if (settings->rcvbuf_bytes) options.ring_bytes = *settings->rcvbuf_bytes;
    std::unique_ptr<Link> link = MakeShmLink(options);
    if (!link) Warn("--link shm: %s", strerror(errno));
    return link;
  }
  if (settings->link != "udp") {
    const size_t colon = settings->link.find(':');
    const std::string provider =
        colon == std::string::npos ? "udp" : settings->link.substr(colon + 1);
    std::string error;
    std::unique_ptr<Link> link = MakeFabricLink(address, provider, error);
    if (!link) Warn("--link libfabric: %s", error.c_str());
    return link;
  }
  UdpOptions options = {
      .address = address, .offloads = settings->offloads, .standard_roce = settings->roce};
  if (settings->rcvbuf_bytes)
    options.receive_buffer_bytes = static_cast<int>(*settings->rcvbuf_bytes);
  std::unique_ptr<Link> link = MakeUdpLink(options);
  if (!link) Warn("cannot open a UDP socket on %s: %s", TextOf(address).c_str(), strerror(errno));
  return link;
}

rvt::Config MakeEngineConfig() {
  rvt::Config config;
  config.min_ack_timeout = settings->min_ack_timeout.value_or(
      settings->virtual_time ? rvt::Duration() : kAckTimeoutFloor);
  config.recovery = settings->recovery.value_or(settings->adapter.recovery);
  if (!settings->virtual_time) config.min_probe_timeout = kProbeTimeoutFloor;
  config.never_give_up = settings->never_give_up;
  config.send_completion_delay = check::SendCompletionDelay(*settings);
  config.first_completions_delay = check::FirstCompletionsDelay(*settings);
  config.standard_roce = settings->roce;
  return config;
}

// Tells apart the faults of devices that share a seed, in the same way whenever the job is run. It
// is 0 for the first device of the program that `run` started.
uint64_t FaultStreamOf(topology::Job& job) {
  if (!settings->faults.has_chance()) return 0;
  const uint64_t place = topology::PlaceInTree(job.origin().root);
  return place + uint64_t{net::kMaxDevices} * job.CountUse(place);
}

std::string LiveFolder() {
  const char* tree = std::getenv("SYSFS_PATH");
  return tree ? std::string(tree) + "/" + topology::kLiveFolder : "";
}

// A job in virtual time has a network, and so a board, of its own.
std::string BoardFile() {
  if (!settings->virtual_time) return NoticeBoard::kOfThisNamespace;
  const std::string& job = settings->job_directory;
  return job.empty() ? "" : job + "/" + topology::Job::kStateFile;
}

Device::Config MakeDeviceConfig(uint32_t index, uint64_t fault_stream) {
  Device::Config config = {.index = index,
                           .addressing = {.own = settings->address.value_or(
                                              topology::AddressOf({settings->host, index})),
                                          .chosen = settings->address || settings->is_cluster(),
                                          .siblings = settings->devices,
                                          .standard_roce = settings->roce},
                           .engine = MakeEngineConfig(),
                           .tid = {.enabled = settings->tid},
                           .faults = settings->faults,
                           .board_file = BoardFile(),
                           .tallies_file = LiveFolder() + "/" + topology::DeviceName(index)};
  config.faults.direction = fault_stream + index;
  return config;
}

std::unique_ptr<Process> BuildVirtualProcess(replay::Api& job, Failures::LinkMaker& make_link) {
  SharedNetwork* const network = SharedNetwork::Open(job);
  if (!network) return nullptr;
  auto owned = std::make_unique<VirtualScheduler>(job, *network);
  VirtualScheduler& scheduler = *owned;
  auto process = std::make_unique<Process>(std::move(owned));
  for (uint32_t index = 0; index < settings->devices; ++index) {
    Device::Config config = MakeDeviceConfig(index, 0);
    std::unique_ptr<Link> link = scheduler.MakeLink(config);
    if (!link) return nullptr;
    scheduler.Drive(process->AddDevice(config, std::move(link)));
  }
  make_link = [&scheduler](const rvt::IpAddress& address) {
    Device::Config config = {.addressing = {address}};
    return scheduler.MakeLink(config);
  };
  job.SetUnseen(true);
  StartRecording(*process, *settings, network->CountNamesakes());
  job.SetUnseen(false);
  return process;
}

std::unique_ptr<Process> BuildRealProcess(uint64_t fault_stream) {
  auto process = std::make_unique<Process>(std::make_unique<RealScheduler>());
  for (uint32_t index = 0; index < settings->devices; ++index) {
    const Device::Config config = MakeDeviceConfig(index, fault_stream);
    std::unique_ptr<Link> link = MakeLink(config.addressing.own);
    if (!link) return nullptr;
    process->AddDevice(config, std::move(link));
  }
  StartRecording(*process, *settings);
  return process;
}

std::unique_ptr<topology::Job> JoinJob() {
  if (!settings->job_directory.empty()) {
    if (auto job = topology::Job::Join(settings->job_directory)) return job;
    Warn("cannot join the job in %s: %s", settings->job_directory.c_str(), strerror(errno));
  }
  return topology::Job::Alone({.start = RealScheduler().Now(), .root = loader});
}

std::unique_ptr<Process> BuildProcess() {
  std::unique_ptr<topology::Job> job = JoinJob();
  if (!job) return nullptr;
  Failures::LinkMaker make_link = MakeLink;
  std::unique_ptr<Process> process = settings->virtual_time
                                         ? BuildVirtualProcess(*FindJob(), make_link)
                                         : BuildRealProcess(FaultStreamOf(*job));
  if (!process) return nullptr;
  process->Attach(std::make_unique<Inventory>(*process, LiveFolder()));
  check::AttachDiagnostics(*process, *settings);
  if (const rvt::Config engine = MakeEngineConfig(); !settings->faults.empty() &&
                                                     !settings->virtual_time &&
                                                     engine.recovery == rvt::Recovery::kClassic) {
    HintAtTimeouts(*process, *job, engine.min_ack_timeout);
  }
  if (settings->has_fixed_address()) make_link = nullptr;
  process->Attach(
      std::make_unique<CallLog>(*settings, settings->virtual_time ? FindJob() : nullptr));
  process->Attach(std::make_unique<Failures>(*process, std::move(job), settings->host,
                                             settings->faults, make_link));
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
  loader = getpid();
  PrimeUnwinder();
  ExplainRefusals(settings->verbose);
  Process::Install(BuildProcess);
  static const auto* const board_file = new std::string(BoardFile());
  ucma::RegisterNode({settings->never_give_up, settings->virtual_time, board_file->c_str()});
  if (settings->check) verbs::SetLayer(check::kLayer);
  verbs::RegisterDevice(settings->adapter, settings->allow_untested_rdma_core);
}

}  // namespace
}  // namespace softrvt::provider
