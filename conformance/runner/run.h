#pragma once

#include "conformance/script/script.h"
#include "conformance/target/target.h"

namespace softrvt::conformance {

enum class Verdict : uint8_t {
  kSkipped,
  kPassed,
  kDiffers,
  kFailed
};  // each outranks those before

struct Outcome {
  Verdict verdict = Verdict::kPassed;
  std::string reason;  // one line: the field and both values, or why it was skipped
  std::string detail;  // the statement, and the ladder so far
};

class Runner {
 public:
  // `first_psn` is where a connection starts if its case does not care.
  explicit Runner(Target& target, uint32_t first_psn = 0x5a0100)
      : target_(target), first_psn_(first_psn) {}

  // Throws ScriptError or TargetError if the case cannot be judged.
  Outcome Run(const Case& test);

 private:
  Target& target_;
  uint32_t first_psn_;
  uint64_t cases_run_ = 0;
};

}  // namespace softrvt::conformance
