#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <random>

#include "cli/commands.h"
#include "cli/companion.h"
#include "cli/environment.h"
#include "cli/error.h"
#include "cli/program.h"
#include "cli/server.h"
#include "cli/terminal.h"
#include "cli/verdict.h"
#include "exporters/records.h"

namespace cutap::cli {
namespace {

// Few, since they count against the job's limit on processes.
constexpr int kRunServerThreads = 4;

// Begins with a letter, so that tables align it as a name.
std::string new_run_id() { return fmt::format("r{:08x}", std::random_device()()); }

void work_beside_program(const std::optional<Address>& address, const std::string& folder,
                         const Companion::Link& link) {
  std::optional<Server> server;
  try {
    if (address) server.emplace(*address, folder, kRunServerThreads);
  } catch (const Error& error) {
    say(fmt::format("{}. The program runs all the same, and any `cutap serve` on {} shows it", error.what(),
                    folder));
  }
  link.ready();
  while (link.pause(std::chrono::hours(1))) {
  }
  // Stopping the server would wait for its connections, and so delay the exit.
  _exit(0);
}

void print_summary(const report::Report& report, const std::string& run) {
  std::fputs(report::to_summary(report, style_for(STDERR_FILENO)).c_str(), stderr);
  if (report.observed && !report.findings.empty()) say("for the evidence: cutap report --run " + run);
}

}  // namespace

int run_command(const RunOptions& options) {
  if (options.command.empty()) throw Error("run needs a command, as in: cutap run -- python train.py");
  const Verdict verdict(options.fail_on);
  const std::optional<Address> address = parse_listen(options.listen);
  const std::string folder = record_folder();
  const std::string run = new_run_id();
  // Absolute, since the program may change folder before it first uses CUDA.
  if (std::getenv(setting::dir.variable) != nullptr) setenv(setting::dir.variable, folder.c_str(), 1);
  setenv(setting::run.variable, run.c_str(), 1);
  if (options.simulate) use_simulator();
  preload_agent();

  const HeldSignals signals;
  std::optional<Companion> companion;
  if (address)
    companion.emplace([&](const Companion::Link& link) { work_beside_program(address, folder, link); });
  Program program(options.command, signals);
  const int status = program.wait();
  signals.release();
  companion.reset();
  if (!program.started()) exit_as(status);

  int gate_status = 0;
  try {
    const exporters::Records records = exporters::read_folder(
        folder, record::Depth::tables, [&](const record::Process& process) { return process.run == run; });
    const report::Report report = report::build(records.pointers());
    if (options.whole_report) {
      print("\n" + report::to_text(report, style_for(STDOUT_FILENO)));
    } else {
      print_summary(report, run);
    }
    gate_status = verdict.on(report);
  } catch (const std::exception& error) {
    say(error.what());
    if (options.fail_on) gate_status = kExitFailed;
  }
  if (status != 0) exit_as(status);
  return gate_status;
}

}  // namespace cutap::cli
