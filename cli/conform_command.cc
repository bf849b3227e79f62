#include <iostream>
#include <memory>

#include "cli/subcommands.h"
#include "conformance/suite.h"

namespace softrvt::cli {

void AddConformCommand(Command program) {
  auto options = std::make_shared<conformance::Options>();
  Command conform = program.Subcommand(
      "conform", "Check this engine, or any RoCEv2 device, against the protocol");
  conform.Flag("--list", "Print the cases instead of running them", &options->list);
  conform.Option("--filter", "PATTERN",
                 "Only the cases of a requirement (RC-37, 'TID-*') or with this in their name",
                 Append(&options->filters), Times::kAny);
  conform.Option("--agent", "HOST:PORT", "Test the device behind this softrvt-agent",
                 Store(&options->agent));
  conform.Option("--junit", "FILE", "Also write the results as JUnit XML", Store(&options->junit));
  conform.Positional("FILE", "Run the cases in these scripts, not the built-in ones",
                     Append(&options->files), Times::kAny);
  conform.Footer("Exit status: 0 if no case failed, 1 if one did, 2 if the suite could not run.");
  conform.Action([options] { return conformance::Conform(*options, std::cout, std::cerr); });
}

}  // namespace softrvt::cli
