#include "topology/process_tree.h"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <tuple>

#include "net/fault/random.h"

namespace softrvt::topology {
namespace {

struct Entry {
  pid_t pid = 0;
  pid_t parent = 0;
  uint64_t start = 0;
  char state = 0;
  bool is_launcher = false;
};

bool ReadEntry(Entry& entry) {
  std::FILE* file = std::fopen(("/proc/" + std::to_string(entry.pid) + "/stat").c_str(), "re");
  if (!file) return false;
  char line[1024] = "";
  [[maybe_unused]] const size_t size = std::fread(line, 1, sizeof line - 1, file);
  std::fclose(file);
  const char* name_end = std::strrchr(line, ')');  // the name may hold anything
  entry.is_launcher = std::strstr(line, " (softrvt) ") != nullptr;
  return name_end &&
         std::sscanf(name_end,
                     ") %c %d %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s "
                     "%*s %" SCNu64,
                     &entry.state, &entry.parent, &entry.start) == 3;
}

// The oldest first.
std::vector<Entry> LivingProcesses() {
  std::vector<Entry> all;
  DIR* directory = opendir("/proc");
  if (!directory) return all;
  while (const dirent* name = readdir(directory)) {
    Entry entry = {.pid = std::atoi(name->d_name)};
    if (entry.pid > 0 && ReadEntry(entry) && entry.state != 'Z') all.push_back(entry);
  }
  closedir(directory);
  std::ranges::sort(all, {}, [](const Entry& entry) { return std::tuple(entry.start, entry.pid); });
  return all;
}

}  // namespace

std::vector<pid_t> WithDescendants(pid_t root) {
  const std::vector<Entry> all = LivingProcesses();
  std::vector<pid_t> family = {root};
  for (size_t i = 0; i < family.size() && i < all.size(); ++i) {
    for (const Entry& entry : all) {
      if (entry.parent == family[i]) family.push_back(entry.pid);
    }
  }
  return family;
}

uint64_t PlaceInTree(pid_t root) {
  if (getpid() == root) return 0;
  const std::vector<Entry> all = LivingProcesses();
  uint64_t place = 0;
  auto entry = std::ranges::find(all, getpid(), &Entry::pid);
  for (size_t depth = 0; entry != all.end() && depth < all.size(); ++depth) {
    const uint64_t rank = std::ranges::count(all.begin(), entry, entry->parent, &Entry::parent);
    const auto parent = std::ranges::find(all, entry->parent, &Entry::pid);
    if (parent == all.end()) break;
    // Whether a launcher stays as the program's parent must make no difference.
    if (!parent->is_launcher) place = net::Random::From({place, rank}).Next();
    if (parent->pid == root) return place;
    entry = parent;
  }
  return 1;  // an orphan, whose siblings have nothing to do with the job
}

}  // namespace softrvt::topology
