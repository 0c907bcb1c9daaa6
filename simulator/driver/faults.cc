#include "simulator/driver/faults.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "simulator/driver/settings.h"
#include "simulator/tracer.h"

namespace cutap::simulator {
namespace {

using CallCounts = std::map<std::string, uint64_t, std::less<>>;

// SUBJECT:N[+][:CODE]
struct Fault {
  std::string subject;
  int64_t nth = 0;
  bool onwards = false;
  int64_t code = CUDA_ERROR_UNKNOWN;  // CUPTI_ERROR_UNKNOWN has the same value
  int64_t seen = 0;

  bool strikes() { return ++seen == nth || (onwards && seen > nth); }
};

std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

std::optional<std::vector<Fault>> parse_faults(std::string_view list) {
  std::vector<Fault> faults;
  while (!list.empty()) {
    std::string_view text = take_field(list, ',');
    Fault& fault = faults.emplace_back();
    fault.subject = take_field(text, ':');
    std::string_view nth = take_field(text, ':');
    fault.onwards = nth.ends_with('+');
    if (fault.onwards) nth.remove_suffix(1);
    if (fault.subject.empty() || !parse_number(nth, fault.nth)) return std::nullopt;
    if (!text.empty() && !parse_number(text, fault.code)) return std::nullopt;
  }
  return faults;
}

void count_call(CallCounts& counts, std::string_view name) {
  const auto found = counts.find(name);
  ++(found == counts.end() ? counts[std::string(name)] : found->second);
}

void print_call_counts(std::FILE* file, const CallCounts& counts) {
  const char* separator = "";
  for (const auto& [name, count] : counts) {
    std::fprintf(file, "%s\"%s\": %" PRIu64, separator, name.c_str(), count);
    separator = ", ";
  }
}

std::string_view library_at(const void* address) {
  Dl_info info{};
  if (!dladdr(address, &info) || !info.dli_fname) return {};
  const std::string_view path = info.dli_fname;
  return path.substr(path.rfind('/') + 1);
}

// A stack, since the arguments of one announced call may make another.
struct Announcements {
  const char* texts[8];
  size_t count;

  bool take(std::string_view name) {
    if (count == 0) return false;
    const std::string_view text = texts[count - 1];
    if (text.substr(0, text.find_first_of("(_ ")) != name) return false;
    --count;
    return true;
  }
};

thread_local Announcements announcements;
thread_local uint64_t calls_on_this_thread = 0;

class Faults {
 public:
  static Faults& instance() {
    static auto* faults = new Faults;
    return *faults;
  }

  bool set(std::string_view variable, std::string_view value) {
    auto faults = parse_faults(value);
    if (!faults) return false;
    const std::lock_guard lock(mutex_);
    if (variable == "CUSIM_FAIL") {
      by_name_ = std::move(*faults);
      return true;
    }
    if (variable != "CUSIM_FAIL_FROM" || faults->size() > 1) return false;
    by_library_ = faults->empty() ? Fault{} : faults->front();
    watches_library_ = !faults->empty();
    return true;
  }

  int admit(std::string_view name, const void* return_address) {
    // Before locking: dladdr takes the loader's lock, which a library's constructor holds while it calls us.
    const std::string_view library =
        !announcements.take(name) && watches_library_ ? library_at(return_address) : "";
    const std::lock_guard lock(mutex_);
    count_call(calls_, name);
    int64_t code = 0;
    for (Fault& fault : by_name_) {
      if (fault.subject == name && fault.strikes()) code = fault.code;
    }
    if (!library.empty() && library == by_library_.subject) {
      count_call(library_calls_, name);
      if (by_library_.strikes()) code = by_library_.code;
    }
    if (code != 0) count_call(failed_calls_, name);
    return static_cast<int>(code);
  }

  uint64_t calls(const char* name) {
    const std::lock_guard lock(mutex_);
    uint64_t total = 0;
    for (const auto& [called, count] : calls_) total += !name || called == name ? count : 0;
    return total;
  }

  uint64_t calls_from_library() {
    const std::lock_guard lock(mutex_);
    return static_cast<uint64_t>(by_library_.seen);
  }

  void write_calls(const char* path) {
    const std::lock_guard lock(mutex_);
    std::FILE* file = getpid() == process_ ? std::fopen(path, "w") : nullptr;
    if (!file) return;
    std::fputs("{\"calls\": {", file);
    print_call_counts(file, calls_);
    std::fputs("},\n \"from_library\": {", file);
    print_call_counts(file, library_calls_);
    std::fputs("},\n \"failed\": {", file);
    print_call_counts(file, failed_calls_);
    std::fputs("}}\n", file);
    std::fclose(file);
  }

  static inline std::atomic<bool> in_use = false;

 private:
  Faults() {
    for (const char* variable : {"CUSIM_FAIL", "CUSIM_FAIL_FROM"}) {
      const char* value = std::getenv(variable);
      if (value && !set(variable, value)) reject_variable(variable, value);
    }
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
    in_use = true;
  }

  const pid_t process_ = getpid();
  std::atomic<bool> watches_library_ = false;
  std::mutex mutex_;
  std::vector<Fault> by_name_;
  Fault by_library_;
  CallCounts calls_, library_calls_, failed_calls_;
};

// A destructor function runs after every atexit handler, so the calls that those make are counted.
__attribute__((destructor)) void write_calls_file() {
  const char* path = std::getenv("CUSIM_CALLS_FILE");
  if (path && Faults::in_use) Faults::instance().write_calls(path);
}

}  // namespace

bool set_fault(std::string_view variable, std::string_view value) {
  return Faults::instance().set(variable, value);
}

}  // namespace cutap::simulator

int cusim_admit(const char* name, const void* return_address) {
  ++cutap::simulator::calls_on_this_thread;
  return cutap::simulator::Faults::instance().admit(name, return_address);
}

void cusim_announce(const char* text) {
  auto& [texts, count] = cutap::simulator::announcements;
  if (count == std::size(texts)) count = 0;  // those calls never came
  if (std::string_view(text).starts_with("cu")) texts[count++] = text;
}

uint64_t cusim_calls(const char* name) { return cutap::simulator::Faults::instance().calls(name); }

uint64_t cusim_thread_calls() { return cutap::simulator::calls_on_this_thread; }

uint64_t cusim_calls_from_library() { return cutap::simulator::Faults::instance().calls_from_library(); }
