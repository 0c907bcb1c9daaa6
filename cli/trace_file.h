#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "exporters/trace/chrome_trace.h"

namespace cutap::cli {

// Where a trace goes. It is opened apart from the writing, so that `run` can refuse before the program
// starts.
class TraceFile {
 public:
  // "-" is standard output, and a name that ends in .gz is compressed. Throws Error.
  explicit TraceFile(std::string path);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile();

  // Writes the trace that `fill` makes, and says how much it holds. Throws Error.
  void write(int64_t origin_ns, const std::function<void(trace::ChromeTrace&)>& fill) const;

 private:
  std::string path_;
  int descriptor_ = -1;
};

}  // namespace cutap::cli
