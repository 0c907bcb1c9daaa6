#include "exporters/nvtx/timeline.h"

#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCounters.h>
#include <nvtx3/nvToolsExtSemanticsCounters.h>

#include <cstdlib>
#include <string>
#include <utility>

namespace cutap::nvtx {
namespace {

struct CategoryLook {
  const char* name;
  uint32_t colour;  // ARGB
};

// In the order of Category.
constexpr CategoryLook kCategoryLooks[] = {
    {"capture", 0xff56b4e9}, {"instantiate", 0xff0072b2}, {"replay", 0xff009e73}, {"copy", 0xffe69f00},
    {"tap", 0xffcc79a7},     {"skip", 0xfff0e442},        {"failure", 0xffd55e00}};
static_assert(std::size(kCategoryLooks) == static_cast<size_t>(Category::failure));

}  // namespace

// Our copy of NVTX is private to the library, so this variable is a tool's only way in.
bool Timeline::has_tool() {
  const char* path = std::getenv("NVTX_INJECTION64_PATH");
  return path != nullptr && *path != '\0';
}

void Timeline::open() {
  domain_ = nvtxDomainCreateA("cutap");
  uint32_t category = 0;
  for (const CategoryLook& look : kCategoryLooks) nvtxDomainNameCategoryA(domain_, ++category, look.name);
  // The first call to any extension looks for its entry point in the tool. Better now than under a lock.
  nvtxDomainIsEnabled(domain_);
  // A tool may lack counters, and some programs take a pending error for their own.
  dlerror();
}

auto Timeline::attributes(Category category, const char* name) {
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  event.category = static_cast<uint32_t>(category);
  event.colorType = NVTX_COLOR_ARGB;
  event.color = kCategoryLooks[event.category - 1].colour;
  const uint64_t handle = strings_.find(
      name, [&] { return reinterpret_cast<uint64_t>(nvtxDomainRegisterStringA(domain_, name)); });
  if (handle != 0) {
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = reinterpret_cast<nvtxStringHandle_t>(handle);
  } else {
    event.messageType = NVTX_MESSAGE_TYPE_ASCII;
    event.message.ascii = name;
  }
  return event;
}

void Timeline::push(Category category, const char* name) {
  const nvtxEventAttributes_t event = attributes(category, name);
  nvtxDomainRangePushEx(domain_, &event);
}

void Timeline::pop() { nvtxDomainRangePop(domain_); }

uint64_t Timeline::start(Category category, const char* name) {
  const nvtxEventAttributes_t event = attributes(category, name);
  return nvtxDomainRangeStartEx(domain_, &event);
}

void Timeline::end(uint64_t range) { nvtxDomainRangeEnd(domain_, range); }

void Timeline::mark(Category category, const char* name, uint64_t amount) {
  nvtxEventAttributes_t event = attributes(category, name);
  if (amount != 0) {
    event.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
    event.payload.ullValue = amount;
  }
  nvtxDomainMarkEx(domain_, &event);
}

uint64_t Timeline::register_counter(const char* name, const char* unit) {
  nvtxSemanticsCounter_t meaning{};
  meaning.header = {sizeof meaning, NVTX_SEMANTIC_ID_COUNTERS_V1, NVTX_COUNTER_SEMANTIC_VERSION, nullptr};
  meaning.unit = unit;
  meaning.unitScaleNumerator = meaning.unitScaleDenominator = 1;
  nvtxCounterAttr_t counter{};
  counter.structSize = sizeof counter;
  counter.schemaId = NVTX_PAYLOAD_ENTRY_TYPE_DOUBLE;
  counter.name = name;
  counter.scopeId = NVTX_SCOPE_CURRENT_SW_PROCESS;
  counter.semantics = &meaning.header;
  return nvtxCounterRegister(domain_, &counter);
}

void Timeline::on_event(const record::Event& event) {
  using record::EventKind;
  const char* name = recorder_.text(event.name).data();
  if (event.kind == EventKind::skip) {
    mark(Category::skip, name, 0);
  } else if (event.kind == EventKind::capture_failed || event.kind == EventKind::nonfinite) {
    mark(Category::failure, name, event.amount);
  } else if (event.kind == EventKind::sample) {
    if (const uint64_t counter = counters_.find(name, [&] { return register_counter(name, ""); })) {
      nvtxCounterSampleFloat64(domain_, counter, static_cast<double>(event.amount));
    }
  } else if (event.kind == EventKind::device_copy) {
    Copies& copies = copies_[event.flags & record::kOwnWork].at(event.detail);
    copies.bytes += event.amount;
    copies.duration_ns += static_cast<uint64_t>(event.duration_ns);
    ++copies.count;
  }
}

// Nsight Systems drops a range in the past, and CUPTI's timings arrive late, so they become counters.
void Timeline::sample_copies() {
  for (size_t own = 0; own < copies_.size(); ++own) {
    for (size_t direction = 0; direction < copies_[own].size(); ++direction) {
      Copies& copies = copies_[own][direction];
      const auto count = static_cast<double>(copies.count.exchange(0));
      if (!std::exchange(copies.was_busy, count != 0) && count == 0) continue;
      if (!std::exchange(copies.registered, true)) {
        const std::string name = (own != 0 ? "cutap's " : "") +
                                 std::string(record::name_of(static_cast<CopyDirection>(direction))) +
                                 " copy ";
        copies.bandwidth_counter = register_counter((name + "bandwidth").c_str(), "GB/s");
        copies.duration_counter = register_counter((name + "duration").c_str(), "us");
      }
      const auto bytes = static_cast<double>(count != 0 ? copies.bytes.exchange(0) : 0);
      const auto duration_ns = static_cast<double>(count != 0 ? copies.duration_ns.exchange(0) : 0);
      nvtxCounterSampleFloat64(domain_, copies.bandwidth_counter, bytes / std::max(duration_ns, 1.0));
      nvtxCounterSampleFloat64(domain_, copies.duration_counter, duration_ns / std::max(count, 1.0) / 1000);
    }
  }
}

}  // namespace cutap::nvtx
