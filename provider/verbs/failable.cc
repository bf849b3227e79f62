#include "provider/verbs/failable.h"

namespace softrvt::provider::verbs {

int CountCall(size_t device_index, std::string_view call) {
  Process* process = Process::Get();
  if (!process) return 0;
  int error = 0;
  {
    const Scheduler::Lock lock(process->scheduler());
    error = process->Find<Failures>()->OnCall(*process->devices()[device_index], call);
  }
  return error ? errno = error : 0;
}

}  // namespace softrvt::provider::verbs
