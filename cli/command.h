// Declares a subcommand of `softrvt`. The parser behind it is slow to compile, so only command.cc
// sees it.
//
//   void AddGreetCommand(Command program) {
//     auto name = std::make_shared<std::string>("world");
//     Command greet = program.Subcommand("greet", "Say hello");
//     greet.Option("--name", "NAME", "Whom to greet", Store(name.get()));
//     greet.Action([name] { return std::printf("hello, %s\n", name->c_str()) < 0; });
//   }
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace softrvt::cli {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

// Takes one value from the command line. Returns what was expected instead, or "" if it is good.
// The user then sees the option's name, the value and that text, and the exit status is 2.
using Parser = std::function<std::string(const std::string& value)>;

Parser Store(std::string* target);
Parser Append(std::vector<std::string>* target);
Parser StoreNumber(uint64_t* target, uint64_t min = 0, uint64_t max = UINT64_MAX);

enum class Times { kAtMostOnce, kOnce, kAny, kAtLeastOnce };

// Both print "softrvt: MESSAGE" on stderr. The second returns `status`.
void Say(const std::string& message);
int Fail(int status, const std::string& message);

// Thrown from within an action, it has the effect of `return Fail(status, message)`.
struct Failure : std::runtime_error {
  Failure(int status, const std::string& message) : runtime_error(message), status(status) {}
  int status;
};

// A cheap handle. What a parser or flag points to must live as long as the action does.
class Command {
 public:
  Command Subcommand(const std::string& name, const std::string& help);

  // `names` is "--long" or "-s,--long".
  void Flag(const std::string& names, const std::string& help, bool* target);
  void Flag(const std::string& names, const std::string& help, std::function<void()> on_set);
  void Option(const std::string& names, const std::string& value_name, const std::string& help,
              Parser parser, Times times = Times::kAtMostOnce);
  void Positional(const std::string& name, const std::string& help, Parser parser,
                  Times times = Times::kAtMostOnce);
  // Takes everything after "--", or from the first word that is not an option.
  void ProgramLine(std::vector<std::string>* target);

  // Text for the end of --help.
  void Footer(const std::string& text);

  // Runs once the whole line has been accepted, and returns the exit status.
  void Action(std::function<int()> action);

  // Parses the line, against the subcommands that `declare` adds, and runs the chosen action.
  static int Main(int argc, char** argv, void (*declare)(Command program));

 private:
  struct Line;

  Command(CLI::App* app, Line* line) : app_(app), line_(line) {}

  CLI::App* app_;
  Line* line_;
};

}  // namespace softrvt::cli
