#include "conformance/runner/run.h"

#include "conformance/runner/application.h"
#include "conformance/runner/names.h"
#include "conformance/runner/peer.h"

namespace softrvt::conformance {
namespace {

constexpr uint64_t kPeerQpnsPerCase = 16;
constexpr size_t kMaxCallDepth = 32;
constexpr uint64_t kMaxSteps = 1'000'000;

// Control flow. Statements that do something go to the peer or the application.
class Interpreter {
 public:
  Interpreter(const Case& test, Target& target, uint64_t first_peer_qpn, uint64_t first_psn)
      : test_(test),
        scene_(target),
        peer_(scene_, first_peer_qpn),
        application_(scene_, first_peer_qpn, first_psn) {
    scene_.variables = kConstants;
  }

  void Run(std::span<const Statement> statements) {
    RunAll(statements);
    scene_.Settle([this] { return peer_.HasUnread(); });
    peer_.ExpectNothingUnread();
    application_.ExpectNoCompletions();
    if (scene_.target.exact()) ExpectNothingLeaked();
  }

  // The statement that was running, and those that called it.
  std::string Whereabouts() const {
    if (stack_.empty()) return test_.place + ": at the end of the case\n";
    std::string text;
    for (const Statement* statement : stack_)
      text = statement->place + ": " + statement->text + "\n" + text;
    return text;
  }

  std::string Ladder() {
    peer_.RecordUnread();
    return scene_.Ladder();
  }

 private:
  void RunAll(std::span<const Statement> statements) {
    for (const Statement& statement : statements) {
      stack_.push_back(&statement);
      if (stack_.size() > kMaxCallDepth) throw ScriptError("definitions are nested too deeply");
      Expand(statement);
      stack_.pop_back();
    }
  }

  // A statement with `name=A..B` runs once for each value, which is also in `i`.
  void Expand(const Statement& statement) {
    for (size_t index = 0; index < statement.arguments.size(); ++index) {
      const std::string_view text = statement.arguments[index].second;
      const size_t dots = text.find("..");
      if (dots == text.npos) continue;
      const auto first = static_cast<int64_t>(Evaluate(text.substr(0, dots), scene_.variables));
      const auto last = static_cast<int64_t>(Evaluate(text.substr(dots + 2), scene_.variables));
      if (first > last) throw ScriptError("the range runs backwards");
      Statement single = statement;
      for (int64_t i = first;; ++i) {
        single.arguments[index].second = std::to_string(i);
        With({{"i", i}}, [&] { Execute(single); });
        if (i == last) break;
      }
      return;
    }
    Execute(statement);
  }

  void Execute(const Statement& statement) {
    CountStep();
    Arguments arguments(statement, scene_.variables);
    const std::string& command = statement.command;
    if (command == "let") {
      for (const auto& [name, value] : arguments.Rest()) scene_.variables[name] = value;
    } else if (command == "expect" || command == "require") {
      Compare(arguments);
    } else if (command == "repeat") {
      const uint64_t count = Evaluate(arguments.Word(), scene_.variables);
      for (uint64_t n = 0; n < count; ++n) {
        CountStep();
        With({{"n", n}}, [&] { RunAll(statement.body); });
      }
    } else if (command == "batch") {
      scene_.target.Hold(true);
      RunAll(statement.body);
      scene_.target.Hold(false);
    } else if (test_.definitions->contains(command)) {
      CallDefinition(test_.definitions->at(command), arguments);
    } else if (!peer_.Execute(arguments) && !application_.Execute(arguments)) {
      throw ScriptError(command == "engine" ? "`engine` must be the first statement"
                                            : "there is no statement called `" + command + "`");
    }
    arguments.CheckAllUsed();
  }

  // Each argument names a variable. If `require` finds it different, the case does not apply.
  void Compare(Arguments& arguments) {
    const bool skips = arguments.statement().command == "require" && !scene_.target.exact();
    for (const auto& [name, value] : arguments.Rest()) {
      const uint64_t actual = Evaluate(name, scene_.variables);
      if (skips && actual != value)
        throw Unsupported("it needs " + name + "=" + FormatNumber(value));
      ExpectEqual(name, value, actual);
    }
  }

  void CallDefinition(const Statement& definition, Arguments& arguments) {
    Variables parameters;
    for (const auto& [name, otherwise] : definition.arguments) {
      const auto given = arguments.Find(name);
      parameters[name] = given ? *given : Evaluate(otherwise, scene_.variables);
    }
    With(parameters, [&] { RunAll(definition.body); });
  }

  void With(const Variables& bindings, const std::function<void()>& body) {
    Variables hidden;
    for (const auto& [name, value] : bindings) {
      hidden.insert(scene_.variables.extract(name));
      scene_.variables[name] = value;
    }
    body();
    for (const auto& [name, value] : bindings) scene_.variables.erase(name);
    scene_.variables.merge(hidden);
  }

  void CountStep() {
    if (++steps_ > kMaxSteps) throw ScriptError("the case runs over a million statements");
  }

  // However a case leaves its QPs, destroying them must give everything back.
  void ExpectNothingLeaked() {
    for (const auto& [name, connection] : scene_.connections) {
      scene_.target.Call(Message("destroy", {{"qpn", connection.qpn}}));
    }
    const Message usage = scene_.target.Call(Message("usage"));
    ExpectEqual("accesses outside registered memory (RC-48, RC-92)", 0, usage["strays"]);
    for (const char* resource : {"references", "entries", "flows", "waiting", "budget"}) {
      ExpectEqual(std::string(resource) + " after destroy (RC-93, TID-92)", 0, usage[resource]);
    }
  }

  const Case& test_;
  Scene scene_;
  Peer peer_;
  Application application_;
  std::vector<const Statement*> stack_;  // an exception leaves it as it was, for Whereabouts()
  uint64_t steps_ = 0;
};

}  // namespace

Outcome Runner::Run(const Case& test) {
  std::span<const Statement> statements = test.statements;
  std::optional<Interpreter> interpreter;
  try {
    Variables settings;
    if (statements[0].command == "engine") {
      if (!target_.exact()) throw Unsupported("it sets up softrvt's engine");
      settings = Arguments(statements[0], kConstants).Rest();
      statements = statements.subspan(1);
    }
    target_.Begin(settings);
    interpreter.emplace(test, target_, kFirstPeerQpn + kPeerQpnsPerCase * cases_run_++, first_psn_);
    interpreter->Run(statements);
    return {};
  } catch (const Mismatch& mismatch) {
    const bool binding = target_.exact() || !test.citation.empty();
    return {binding ? Verdict::kFailed : Verdict::kDiffers, mismatch.what(),
            interpreter->Whereabouts() + interpreter->Ladder()};
  } catch (const Unsupported& why) {
    return {Verdict::kSkipped, why.what()};
  } catch (const ScriptError& error) {
    throw ScriptError((interpreter ? interpreter->Whereabouts() : test.place + ": ") +
                      error.what());
  }
}

}  // namespace softrvt::conformance
