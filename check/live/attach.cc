#include "check/live/attach.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "check/journal.h"
#include "check/live/checker.h"
#include "check/live/layer.h"
#include "check/live/teardowns.h"
#include "check/waits.h"
#include "provider/log.h"
#include "provider/shim/private_fd.h"

namespace softrvt::check {
namespace {

using provider::Device;

// What the checkers of a process's devices share.
class Findings {
 public:
  explicit Findings(const topology::Settings& settings)
      : reporter(settings.suppressed, std::bind_front(&Findings::Publish, this)) {
    if (settings.output_directory.empty()) return;
    journal_ = JournalWriter::Create(settings.output_directory);
    if (!journal_) {
      provider::Warn("cannot record findings in %s (%s), so they will not change the exit status",
                     settings.output_directory.c_str(), std::strerror(errno));
    }
  }

  Reporter reporter;
  KeepOut keep_out;

 private:
  // With no launcher to hand it to, the finding is printed here, with offsets for symbols.
  void Publish(const Finding& finding) {
    if (journal_ && journal_->Append(finding)) return;
    const std::string text = Describe(finding);
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
  }

  std::unique_ptr<JournalWriter> journal_;
};

class CheckComponent final : public provider::Component {
 public:
  CheckComponent(Device& device, Findings& findings, const topology::Settings& settings)
      : checker_({.reporter = findings.reporter,
                  .keep_out = findings.keep_out,
                  .hold = SendCompletionDelay(settings),
                  .watch = settings.check_watch,
                  .now = std::bind_front(&rvt::Engine::now, &device.engine()),
                  .wrap = std::bind_front(&Device::WrapMemory, &device),
                  .with_lock =
                      [&device](const std::function<void()>& work) {
                        if (device.inherited()) return;
                        const Device::Lock lock(device);
                        work();
                      },
                  .warn = [](const std::string& text) { provider::Warn("%s", text.c_str()); }}) {
    using enum rvt::Topic;
    device.engine().Subscribe(checker_, {kWork, kQps, kMemory, kProblems});
  }

 private:
  Checker checker_;
};

class ProblemLog final : public provider::Component, public rvt::Observer {
 public:
  void OnProblem(const rvt::Problem& problem) override {
    Say(problem.qpn, problem.work, problem.wr_id, std::string(problem.text));
  }

  // One cause can flush thousands of requests, and they have nothing to add to it.
  void OnRetired(const rvt::Completion& completion) override {
    if (completion.status == rvt::WcStatus::kSuccess) return;
    if (completion.status == rvt::WcStatus::kFlushed) {
      return Say(completion.qpn, {}, 0, "its work is flushed, since the QP is in error");
    }
    Say(completion.qpn, completion.id, completion.wr_id,
        std::string(rvt::Name(completion.operation)) + " completes with " +
            rvt::Name(completion.status));
  }

 private:
  static std::string Subject(rvt::Qpn qpn, rvt::WorkId work, uint64_t wr_id) {
    if (qpn == rvt::Qpn{}) return "";
    std::string text = "QP " + Hex(rvt::Raw(qpn));
    if (work.cq_id != 0) {
      text += ", wr_id " + Hex(wr_id) + ", cq.id " + std::to_string(work.cq_id) + ", cid " +
              std::to_string(work.cid);
    }
    return text + ": ";
  }

  // A program may retry a refused post in a tight loop, while the work that it names moves on.
  void Say(rvt::Qpn qpn, rvt::WorkId work, uint64_t wr_id, const std::string& text) {
    if (std::tie(qpn, wr_id, text) == last_said_) return;
    last_said_ = {qpn, wr_id, text};
    provider::Warn("%s%s", Subject(qpn, work, wr_id).c_str(), text.c_str());
  }

  std::tuple<rvt::Qpn, uint64_t, std::string> last_said_;
};

// Answers `softrvt waits`.
class WaitsServer final : public rvt::Observer {
 public:
  explicit WaitsServer(provider::Process& process)
      : process_(process),
        teardowns_(static_cast<Teardowns&>(process.Attach<provider::Auditor>(
            std::make_unique<Teardowns>(process, std::bind_front(&WaitsServer::Open, this))))) {}

  Teardowns& teardowns() { return teardowns_; }
  void OnQpCreated(const rvt::QpInit&) override { Open(); }

 private:
  // Once there may be something to tell.
  void Open() {
    if (std::exchange(tried_, true)) return;
    socket_.Reset(OpenWaitsSocket());
    const auto answer = [this] { AnswerWaitsQuery(socket_.get(), [this] { return Describe(); }); };
    if (socket_.valid() &&
        process_.scheduler().Watch(socket_.get(), provider::Scheduler::Trigger::kLevel, answer)) {
      socket_.Reset();
    }
  }

  std::string Describe() const {
    std::string text = teardowns_.Describe();
    for (const auto& device : process_.devices()) text += device->engine().DescribeWaits();
    return text;
  }

  provider::Process& process_;
  Teardowns& teardowns_;
  shim::PrivateFd socket_;
  bool tried_ = false;
};

void AttachChecks(provider::Process& process, Teardowns& teardowns,
                  const topology::Settings& settings) {
  constexpr int kHoldsPerLure = 50;
  constexpr rvt::Duration kLongestLure = std::chrono::seconds(1);
  provider::Scheduler& scheduler = process.scheduler();
  Findings& findings = process.Attach(std::make_unique<Findings>(settings));
  Ledger& ledger = process.Attach(std::make_unique<Ledger>(scheduler, findings.reporter));
  Wakeups& wakeups = process.devices().front()->Attach(std::make_unique<Wakeups>(
      scheduler, findings.reporter,
      std::min(kHoldsPerLure * SendCompletionDelay(settings), kLongestLure)));
  for (const auto& device : process.devices()) {
    device->Attach(std::make_unique<CheckComponent>(*device, findings, settings));
    device->engine().Subscribe(wakeups, {rvt::Topic::kWork});
  }
  findings.keep_out.Listen([&ledger](Range access, bool, const CallSite& site) {
    ledger.ReportAccess(reinterpret_cast<const void*>(access.begin), site);
  });
  teardowns.ReportTo(ledger, findings.reporter);
  SetLayerState(process.Attach(std::make_unique<LayerState>(
      LayerState{scheduler, findings.reporter, ledger, wakeups, settings.poison})));
}

}  // namespace

rvt::Duration SendCompletionDelay(const topology::Settings& settings) {
  constexpr uint32_t kDefaultUs = 1000;
  return std::chrono::microseconds(settings.check ? settings.check_hold_us.value_or(kDefaultUs)
                                                  : 0);
}

// On a busy machine a reply can take a time slice or two, and must still overtake a completion.
rvt::Duration FirstCompletionsDelay(const topology::Settings& settings) {
  return std::chrono::milliseconds(settings.check && !settings.check_hold_us ? 20 : 0);
}

void AttachDiagnostics(provider::Process& process, const topology::Settings& settings) {
  WaitsServer& waits = process.Attach(std::make_unique<WaitsServer>(process));
  if (settings.check) AttachChecks(process, waits.teardowns(), settings);
  for (const auto& device : process.devices()) {
    if (settings.verbose) {
      device->engine().Subscribe(device->Attach(std::make_unique<ProblemLog>()),
                                 {rvt::Topic::kProblems, rvt::Topic::kWork});
    }
    device->engine().Subscribe(waits, {rvt::Topic::kQps});
  }
}

}  // namespace softrvt::check
