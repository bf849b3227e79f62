// What the processes of one outermost `softrvt run` share: when it started, and its rules. There is
// no daemon. The job is a folder, with a file that each of them maps and a sysfs tree for each
// host. Only the same build reads these, so they are no stored format.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "rvt/types.h"

namespace softrvt::topology {

class Job {
 public:
  static constexpr size_t kMaxRules = 4096;
  static constexpr char kStateFile[] = "state";

  struct Origin {
    rvt::Time start;            // on the clock of its devices
    pid_t root = 0;             // all its processes descend from this one
    ino_t pid_namespace = 0;    // in which `root` has that number
    bool virtual_time = false;  // nothing from outside may touch it
    bool fixed_addresses = false;
  };

  struct Rule {
    std::atomic<bool> written;
    std::atomic<bool> fired;
    // If not, the rule reaches its processes through SOFTRVT_FAULT, and is here only to be fired.
    bool for_all;
    std::atomic<rvt::Time> begin;   // kNever until its packet has left
    std::atomic<uint64_t> packets;  // counted so far, towards that one
    char text[200];
  };

  // These return null, with errno set, on failure. While a Job lives, its state file is locked.
  static std::unique_ptr<Job> Create(const std::string& directory, const Origin& origin);
  static std::unique_ptr<Job> Join(const std::string& directory);
  static std::unique_ptr<Job> Alone(const Origin& origin);  // for a process with no launcher
  Job(const Job&) = delete;
  ~Job();

  const std::string& directory() const { return directory_; }  // empty if it is alone
  const Origin& origin() const { return state_->origin; }

  // Null if there is no room.
  Rule* Add(std::string_view text, bool for_all, rvt::Time begin);
  std::span<Rule> rules() const;  // one that is not `written` yet must be passed over
  void Begin(Rule& rule, rvt::Time now);
  void NoteFired(std::string_view text);

  // Rises with each Add and Begin. They also write to the FIFO at bell_path(), which nobody reads,
  // so that an edge-triggered wait on it wakes in every process.
  uint64_t revision() const { return state_->revision.load(std::memory_order_acquire); }
  std::string bell_path() const { return directory_ + "/bell"; }

  // How many of the job's processes have asked with this `key` before.
  uint32_t CountUse(uint64_t key);
  // True for only the first of the job's processes to ask.
  bool ClaimHint() { return !state_->hinted.exchange(true); }

 private:
  struct State {
    uint64_t layout;
    Origin origin;
    std::atomic<uint64_t> revision;
    std::atomic<size_t> rule_count;
    std::atomic<bool> hinted;
    std::atomic<uint32_t> uses[16384];
    Rule rules[kMaxRules];
  };

  Job(std::string directory, State* state) : directory_(std::move(directory)), state_(state) {}
  static std::unique_ptr<Job> Map(const std::string& directory, int open_flags);
  void Announce();

  std::string directory_;
  State* state_;
};

}  // namespace softrvt::topology
