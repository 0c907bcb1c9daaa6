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
#include "cli/trace_file.h"
#include "cli/verdict.h"
#include "exporters/records.h"
#include "exporters/trace/follower.h"
#include "record/clock.h"

namespace cutap::cli {
namespace {

// Few, since they count against the job's limit on processes.
constexpr int kRunServerThreads = 4;

// Begins with a letter, so that tables align it as a name.
std::string new_run_id() { return fmt::format("r{:08x}", std::random_device()()); }

// What goes on in the companion.
struct SideWork {
  std::string folder;
  std::string run;
  std::optional<Address> address;
  std::optional<TraceFile> trace;
};

void follow_run(const SideWork& work, const Companion::Link& link) {
  work.trace->write(record::now_ns(), [&](trace::ChromeTrace& trace) {
    trace::Follower follower(trace, work.folder, work.run);
    // Sets the folder's older records aside, while the program has nothing to lose by it.
    follower.look(false);
    link.ready();
    while (link.pause(follower.look(false))) {
    }
    follower.look(true);
  });
}

[[noreturn]] void work_beside_program(const SideWork& work, const Companion::Link& link) {
  std::optional<Server> server;
  try {
    if (work.address) server.emplace(*work.address, work.folder, kRunServerThreads);
  } catch (const Error& error) {
    say(fmt::format("{}. The program runs all the same, and any `cutap serve` on {} shows it", error.what(),
                    work.folder));
  }
  try {
    if (work.trace) follow_run(work, link);
  } catch (const Error& error) {
    say(error.what());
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
  SideWork side{.folder = record_folder(), .run = new_run_id(), .address = parse_listen(options.listen)};
  const std::string& folder = side.folder;
  const std::string& run = side.run;
  if (options.trace == "-") throw Error("--trace needs a file, since standard output is the program's");
  // Absolute, since the program may change folder before it first uses CUDA.
  if (std::getenv(setting::dir.variable) != nullptr) setenv(setting::dir.variable, folder.c_str(), 1);
  setenv(setting::run.variable, run.c_str(), 1);
  if (options.simulate) use_simulator();
  preload_agent();
  if (options.trace) {
    side.trace.emplace(*options.trace);
    // A busy process would otherwise be timed in windows.
    setenv(setting::cupti_rate.variable, "0", 0);
  }

  const HeldSignals signals;
  std::optional<Companion> companion;
  if (side.address || side.trace) {
    companion.emplace([&](const Companion::Link& link) { work_beside_program(side, link); });
  }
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
