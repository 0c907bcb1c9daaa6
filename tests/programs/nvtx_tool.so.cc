// An NVTX tool with no extensions, for NVTX_INJECTION64_PATH. It prints "NVTX<tab>call<tab>text" lines.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <atomic>
#include <cstdio>
#include <deque>
#include <mutex>
#include <string>

namespace {

void print(const char* call, const std::string& text) { std::printf("NVTX\t%s\t%s\n", call, text.c_str()); }

std::string message_of(const nvtxEventAttributes_t* event) {
  const bool registered = event->messageType == NVTX_MESSAGE_TYPE_REGISTERED;
  return registered ? reinterpret_cast<const char*>(event->message.registered) : event->message.ascii;
}

const char* register_string(nvtxDomainHandle_t, const char* text) {
  static auto* const texts = new std::deque<std::string>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  print("register", text);
  return texts->emplace_back(text).c_str();
}

void mark(nvtxDomainHandle_t, const nvtxEventAttributes_t* event) { print("mark", message_of(event)); }

int push(nvtxDomainHandle_t, const nvtxEventAttributes_t* event) {
  print("push", message_of(event));
  return 0;
}

int pop(nvtxDomainHandle_t) {
  print("pop", "");
  return 0;
}

nvtxRangeId_t start(nvtxDomainHandle_t, const nvtxEventAttributes_t*) {
  static std::atomic<nvtxRangeId_t> last = 0;
  const nvtxRangeId_t range = ++last;
  print("start", std::to_string(range));
  return range;
}

void end(nvtxDomainHandle_t, nvtxRangeId_t range) { print("end", std::to_string(range)); }

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  const auto set = [table](NvtxCallbackIdCore2 id, auto* function) {
    *table[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  };
  set(NVTX_CBID_CORE2_DomainRegisterStringA, register_string);
  set(NVTX_CBID_CORE2_DomainMarkEx, mark);
  set(NVTX_CBID_CORE2_DomainRangePushEx, push);
  set(NVTX_CBID_CORE2_DomainRangePop, pop);
  set(NVTX_CBID_CORE2_DomainRangeStartEx, start);
  set(NVTX_CBID_CORE2_DomainRangeEnd, end);
  return 1;
}
