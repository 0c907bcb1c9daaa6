#include "cli/fork_probe.h"

#include <sys/mman.h>
#include <unistd.h>

#include <optional>

#include "cli/companion.h"
#include "record/recorder.h"
#include "record/snapshot.h"

namespace cutap::cli {

bool kernel_wipes_on_fork() {
  const auto bytes = static_cast<size_t>(getpagesize());
  void* page = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return false;
  volatile char& mark = *static_cast<char*>(page);
  mark = 1;
  const bool wiped =
      madvise(page, bytes, MADV_WIPEONFORK) == 0 && ask_in_child([&] { return mark == 0; }) == true;
  munmap(page, bytes);
  return wiped;
}

RecordProbe probe_record(const std::string& folder) {
  RecordProbe probe;
  std::optional<record::Recorder> recorder(std::in_place, record::Identity{.workload = "cutap doctor"},
                                           folder);
  const std::string path = recorder->path();
  if (path.empty()) {
    const record::Snapshot snapshot = record::Snapshot::parse(recorder->bytes());
    probe.problem = "no record can be made in " + folder;
    for (const record::NoticeRow& notice : snapshot.rows<record::NoticeRow>())
      probe.problem = snapshot.text(notice.text);
    return probe;
  }
  recorder->mark_shut_down();
  const auto looks_alive = [&] {
    return record::Snapshot::read(path, record::Depth::process).process().alive;
  };
  probe.mapping_holds_lock = looks_alive();
  {
    const Companion worker([](const Companion::Link& link) {
      link.ready();
      link.pause(std::chrono::minutes(1));
    });
    recorder.reset();
    probe.child_drops_lock = !looks_alive();
  }
  unlink(path.c_str());
  return probe;
}

}  // namespace cutap::cli
