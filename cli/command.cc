#include "cli/command.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <charconv>
#include <cstdio>
#include <set>

#include "cli/version.h"

namespace softrvt::cli {
namespace {

CLI::Option* AddValue(CLI::App* app, const std::string& names, const std::string& help,
                      Parser parser, Times times) {
  const std::string name = names.substr(names.rfind(',') + 1);
  auto parse_each = [name, parser = std::move(parser)](const CLI::results_t& values) {
    for (const std::string& value : values) {
      const std::string problem = parser(value);
      if (!problem.empty()) throw CLI::ValidationError(name + " '" + value + "'", problem);
    }
    return true;
  };
  CLI::Option* option = app->add_option(names, CLI::callback_t(parse_each), help);
  option->required(times == Times::kOnce || times == Times::kAtLeastOnce);
  if (times == Times::kAny || times == Times::kAtLeastOnce) {
    option->take_all();
    if (option->get_positional()) option->expected(1, -1)->allow_extra_args();
  }
  return option;
}

std::string Explain(const CLI::App* program, const CLI::Error& error) {
  std::string name = "softrvt";
  for (const CLI::App* chosen : program->get_subcommands()) name += " " + chosen->get_name();
  // A mistyped option is the cause of whatever else is wrong with the line.
  const std::vector<std::string> unknown = program->remaining(/*recurse=*/true);
  const bool bad_value = error.get_name() == "ValidationError";
  const bool mistyped = !unknown.empty() && unknown.front() != "--" &&
                        (unknown.front().starts_with('-') || !bad_value);
  const std::string problem =
      mistyped ? "unknown argument '" + unknown.front() + "'" : error.what();
  return name + ": " + problem + "\nTry '" + name + " --help'.\n";
}

class ProgramLineFormatter : public CLI::Formatter {
  std::string make_usage(const CLI::App*, std::string name) const override {
    return "Usage: " + name + " [OPTIONS] -- PROGRAM [ARGS...]\n";
  }
};

}  // namespace

struct Command::Line {
  std::set<std::string> takes_program;  // names of subcommands
  std::vector<std::string> tail;        // for those, the first "--" and what follows
  std::function<int()> action;
};

Parser Store(std::string* target) {
  return [target](const std::string& value) {
    *target = value;
    return value.empty() ? "expected a value" : "";
  };
}

Parser Append(std::vector<std::string>* target) {
  return [target](const std::string& value) {
    target->push_back(value);
    return "";
  };
}

Parser StoreNumber(uint64_t* target, uint64_t min, uint64_t max) {
  return [=](const std::string& value) -> std::string {
    const char* end = value.data() + value.size();
    const auto [stop, error] = std::from_chars(value.data(), end, *target);
    if (error == std::errc() && stop == end && *target >= min && *target <= max) return "";
    return "expected a whole number from " + std::to_string(min) + " to " + std::to_string(max);
  };
}

void Say(const std::string& message) { std::fprintf(stderr, "softrvt: %s\n", message.c_str()); }

int Fail(int status, const std::string& message) {
  Say(message);
  return status;
}

Command Command::Subcommand(const std::string& name, const std::string& help) {
  return Command(app_->add_subcommand(name, help), line_);
}

void Command::Flag(const std::string& names, const std::string& help, bool* target) {
  Flag(names, help, [target] { *target = true; });
}

void Command::Flag(const std::string& names, const std::string& help,
                   std::function<void()> on_set) {
  app_->add_flag_callback(names, std::move(on_set), help)->disable_flag_override();
}

void Command::Option(const std::string& names, const std::string& value_name,
                     const std::string& help, Parser parser, Times times) {
  AddValue(app_, names, help, std::move(parser), times)->type_name(value_name);
}

void Command::Positional(const std::string& name, const std::string& help, Parser parser,
                         Times times) {
  AddValue(app_, name, help, std::move(parser), times);
}

// CLI11 would rewrite words such as "[a,b]" and act on a second "--", so it never sees the line.
void Command::ProgramLine(std::vector<std::string>* target) {
  app_->prefix_command();
  app_->formatter(std::make_shared<ProgramLineFormatter>());
  line_->takes_program.insert(app_->get_name());
  app_->parse_complete_callback([app = app_, line = line_, target] {
    *target = app->remaining();
    if (!target->empty() && target->front().starts_with('-')) throw CLI::ExtrasError(*target);
    const bool dashes_are_ours = target->empty() && !line->tail.empty();
    target->insert(target->end(), line->tail.begin() + dashes_are_ours, line->tail.end());
    if (target->empty()) throw CLI::RequiredError("PROGRAM");
  });
}

void Command::Footer(const std::string& text) { app_->footer(text); }

void Command::Action(std::function<int()> action) {
  app_->final_callback([line = line_, action = std::move(action)] { line->action = action; });
}

int Command::Main(int argc, char** argv, void (*declare)(Command program)) {
  CLI::App app("An RDMA device made of user-space software", "softrvt");
  app.set_version_flag("--version", std::string("softrvt ") + kVersion);
  app.require_subcommand(1);
  app.failure_message(Explain);
  Line line;
  declare(Command(&app, &line));
  if (argc > 1 && line.takes_program.contains(argv[1])) {
    char** dashes = std::find(argv, argv + argc, std::string_view("--"));
    line.tail.assign(dashes, argv + argc);
    argc = static_cast<int>(dashes - argv);
  }
  try {
    app.parse(argc, argv);
    return line.action();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  } catch (const Failure& failure) {
    return Fail(failure.status, failure.what());
  } catch (const std::system_error& error) {
    return Fail(kExitFailure, error.what());
  }
}

}  // namespace softrvt::cli
