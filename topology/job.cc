#include "topology/job.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace softrvt::topology {
namespace {

constexpr uint64_t kLayout = 1;

}  // namespace

std::unique_ptr<Job> Job::Map(const std::string& directory, int open_flags) {
  const int fd =
      open((directory + "/" + kStateFile).c_str(), open_flags | O_RDWR | O_CLOEXEC, 0600);
  if (fd < 0) return nullptr;
  struct stat status = {};
  errno = EPROTO;
  const bool fits = open_flags & O_CREAT
                        ? ftruncate(fd, sizeof(State)) == 0
                        : fstat(fd, &status) == 0 && status.st_size == sizeof(State);
  // The mapping keeps the lock once the descriptor is gone.
  void* memory = fits && flock(fd, LOCK_SH | LOCK_NB) == 0
                     ? mmap(nullptr, sizeof(State), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                     : MAP_FAILED;
  const int error = errno;
  close(fd);
  errno = error;
  if (memory == MAP_FAILED) return nullptr;
  return std::unique_ptr<Job>(new Job(directory, static_cast<State*>(memory)));
}

std::unique_ptr<Job> Job::Create(const std::string& directory, const Origin& origin) {
  std::unique_ptr<Job> job = Map(directory, O_CREAT | O_EXCL);
  if (!job || mkfifo(job->bell_path().c_str(), 0600) != 0) return nullptr;
  job->state_->origin = origin;
  job->state_->layout = kLayout;
  return job;
}

std::unique_ptr<Job> Job::Join(const std::string& directory) {
  std::unique_ptr<Job> job = Map(directory, 0);
  if (!job || job->state_->layout == kLayout) return job;
  errno = EPROTO;
  return nullptr;
}

std::unique_ptr<Job> Job::Alone(const Origin& origin) {
  void* memory =
      mmap(nullptr, sizeof(State), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  std::unique_ptr<Job> job(new Job("", static_cast<State*>(memory)));
  job->state_->origin = origin;
  return job;
}

Job::~Job() { munmap(state_, sizeof(State)); }

Job::Rule* Job::Add(std::string_view text, bool for_all, rvt::Time begin) {
  const size_t index = text.size() < sizeof Rule::text ? state_->rule_count++ : kMaxRules;
  if (index >= kMaxRules) return nullptr;
  Rule& rule = state_->rules[index];
  text.copy(rule.text, text.size());
  rule.for_all = for_all;
  rule.begin = begin;
  rule.written = true;
  if (for_all) Announce();
  return &rule;
}

std::span<Job::Rule> Job::rules() const {
  return {state_->rules, std::min(state_->rule_count.load(), kMaxRules)};
}

void Job::Begin(Rule& rule, rvt::Time now) {
  rule.begin = now;
  Announce();
}

void Job::NoteFired(std::string_view text) {
  for (Rule& rule : rules()) {
    if (rule.written && text == rule.text) rule.fired = true;
  }
}

uint32_t Job::CountUse(uint64_t key) { return state_->uses[key % std::size(state_->uses)]++; }

void Job::Announce() {
  ++state_->revision;
  // Opened for reading too, so that it neither waits for a reader nor raises SIGPIPE.
  const int bell =
      directory_.empty() ? -1 : open(bell_path().c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC);
  if (bell < 0) return;
  [[maybe_unused]] const ssize_t written = write(bell, "", 1);
  close(bell);
}

}  // namespace softrvt::topology
