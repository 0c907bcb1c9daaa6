#include "cli/trace_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "cli/error.h"
#include "cli/terminal.h"
#include "exporters/report/units.h"
#include "record/folder.h"

namespace cutap::cli {
namespace {

void require_written(bool written, const std::string& path) {
  if (!written) throw Error(fmt::format("cannot write the trace to {}: {}", path, std::strerror(errno)));
}

}  // namespace

TraceFile::TraceFile(std::string path) : path_(std::move(path)) {
  // Truncating a live record would kill its process with SIGBUS.
  if (path_.ends_with(record::kRecordSuffix)) {
    throw Error(fmt::format("{} is a record's name; give the trace one such as trace.json", path_));
  }
  descriptor_ =
      path_ == "-" ? dup(STDOUT_FILENO) : open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  require_written(descriptor_ >= 0, path_);
}

TraceFile::~TraceFile() { close(descriptor_); }

void TraceFile::write(int64_t origin_ns, const std::function<void(trace::ChromeTrace&)>& fill) const {
  // "T" passes the text through, and level 1 keeps up with a busy program.
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file(
      gzdopen(dup(descriptor_), path_.ends_with(".gz") ? "w1" : "wT"), gzclose);
  require_written(file != nullptr, path_);
  trace::ChromeTrace trace(
      [&](std::string_view text) {
        require_written(gzfwrite(text.data(), 1, text.size(), file.get()) == text.size(), path_);
      },
      origin_ns);
  fill(trace);
  trace.finish();
  require_written(gzclose(file.release()) == Z_OK, path_);
  say(fmt::format(
      "wrote {} to {}{}", report::format_count(trace.events(), "event"),
      path_ == "-" ? "standard output" : path_ + ", for ui.perfetto.dev",
      trace.lost() == 0 ? "" : "; it marks where " + report::format_count(trace.lost()) + " more were lost"));
}

}  // namespace cutap::cli
