#include "collectors/copies/call_sites.h"

#include <algorithm>
#include <cstdlib>

namespace cutap::copies {
namespace {

constexpr uint64_t kFreeSamples = 64;
constexpr int64_t kSampleIntervalNs = 100'000'000;

}  // namespace

void name_site(record::Recorder& recorder, CopySiteRow& row, std::span<const std::string> frames) {
  for (size_t i = 0; i < std::min(frames.size(), std::size(row.frames)); ++i) {
    record::store(row.frames[i], recorder.intern(frames[i], 160));
  }
}

void CallSites::sample(int64_t now_ns, uint64_t bytes, uint64_t host_ns) {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || (samples_ >= kFreeSamples && std::abs(now_ns - last_sample_ns_) < kSampleIntervalNs)) return;
  ++samples_;
  last_sample_ns_ = now_ns;
  const Stack stack = Stack::here();
  const uint64_t hash = stack.hash();
  auto site =
      std::find_if(sites_.begin(), sites_.end(), [&](const Site& known) { return known.hash == hash; });
  if (site == sites_.end()) {
    CopySiteRow* row = recorder_.append(CopySiteRow{});
    if (row == nullptr) return;
    site = sites_.insert(site, {hash, stack, row});
  }
  record::add_alone(site->row->count, 1);
  record::add_alone(site->row->bytes, bytes);
  record::add_alone(site->row->host_ns, host_ns);
}

void CallSites::name_new_sites() {
  std::vector<Site> fresh;
  {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    fresh.assign(sites_.begin() + static_cast<std::ptrdiff_t>(named_), sites_.end());
    named_ = sites_.size();
  }
  for (const Site& site : fresh) name_site(recorder_, *site.row, symbolise(site.stack));
}

}  // namespace cutap::copies
