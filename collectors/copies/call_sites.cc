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

bool CallSites::due(int64_t now_ns) {
  if (samples_ >= kFreeSamples && std::abs(now_ns - last_sample_ns_) < kSampleIntervalNs) return false;
  ++samples_;
  last_sample_ns_ = now_ns;
  return true;
}

void CallSites::add(const Sample& sample) {
  const Stack stack = Stack::here();
  count(stack.hash(), stack, sample);
}

void CallSites::add(std::span<const std::string> frames, const Sample& sample) {
  uint64_t hash = 0;
  for (const std::string& frame : frames) hash = hash * 31 + std::hash<std::string>()(frame);
  if (CopySiteRow* row = count(hash, {}, sample)) name_site(recorder_, *row, frames);
}

CopySiteRow* CallSites::count(uint64_t hash, const Stack& stack, const Sample& sample) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return nullptr;
  auto site =
      std::find_if(sites_.begin(), sites_.end(), [&](const Site& known) { return known.hash == hash; });
  const bool added = site == sites_.end();
  if (added) {
    // Later sites go unnamed, which is no loss of figures.
    CopySiteRow* row =
        sites_.size() < CopySiteRow::kTable.capacity ? recorder_.append(CopySiteRow{}) : nullptr;
    if (row == nullptr) return nullptr;
    site = sites_.insert(site, {hash, stack, row});
  }
  record::add_alone(site->row->count, sample.count);
  record::add_alone(site->row->bytes, sample.bytes);
  record::add_alone(site->row->host_ns, sample.host_ns);
  return added ? site->row : nullptr;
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
