#include "record/folder.h"

#include <dirent.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "record/clock.h"
#include "record/snapshot.h"

namespace cutap::record {

std::string default_folder() { return "/dev/shm/cutap-" + std::to_string(geteuid()); }

bool is_safe_folder(const std::string& folder) {
  struct stat status {};
  return folder != default_folder() ||
         (lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid());
}

std::vector<std::string> list_records(const std::string& folder, std::string_view suffix) {
  std::vector<std::string> paths;
  const std::unique_ptr<DIR, int (*)(DIR*)> entries(opendir(folder.c_str()), closedir);
  if (!entries || !is_safe_folder(folder)) return paths;
  while (const dirent* entry = readdir(entries.get())) {
    if (std::string_view(entry->d_name).ends_with(suffix)) paths.push_back(folder + "/" + entry->d_name);
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

size_t prune(const std::string& folder, const Retention& retention) {
  const int64_t now = now_ns();
  // A draft lives for a millisecond, unless its process was killed just then.
  for (const std::string& draft : list_records(folder, kDraftSuffix)) {
    struct stat status {};
    if (lstat(draft.c_str(), &status) == 0 && now / 1'000'000'000 - status.st_mtime > 60)
      unlink(draft.c_str());
  }

  std::vector<std::pair<int64_t, std::string>> ended;
  for (std::string& path : list_records(folder)) {
    try {
      const Process process = Snapshot::read(path, Depth::process).process();
      if (!process.alive) ended.emplace_back(process.last_seen_ns, std::move(path));
    } catch (const UnreadableRecord&) {
      // Perhaps a later release's record, or not a record at all: not ours to remove.
    }
  }
  std::sort(ended.rbegin(), ended.rend());

  size_t keep = retention.max_count;
  if (struct statvfs disk{}; statvfs(folder.c_str(), &disk) == 0 && disk.f_blocks != 0) {
    const double bytes = static_cast<double>(disk.f_blocks * disk.f_frsize) * retention.max_share_of_disk;
    keep = std::min(keep, static_cast<size_t>(bytes / kRecordBytes));
  }
  size_t removed = 0;
  for (size_t i = 0; i < ended.size(); ++i) {
    const bool expired = i >= keep || ended[i].first < now - retention.max_age_ns;
    if (expired && unlink(ended[i].second.c_str()) == 0) ++removed;
  }
  return removed;
}

}  // namespace cutap::record
