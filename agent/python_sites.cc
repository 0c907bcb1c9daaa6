#include "agent/python_sites.h"

#include <dlfcn.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "device/symbols.h"

namespace cutap::agent {
namespace {

// A program that embeds Python may not return to it for long, and is then somewhere else.
constexpr int64_t kLongestReturnNs = 2'000'000'000;
constexpr size_t kMostPythonFrames = 12;

template <class Signature>
Signature* python_function(const char* name) {
  return reinterpret_cast<Signature*>(device::find_symbol(RTLD_DEFAULT, name));
}

struct FrameApi {
  int (*is_initialized)() = python_function<int()>("Py_IsInitialized");
  void* (*this_thread)() = python_function<void*()>("PyGILState_GetThisThreadState");
  int (*call_later)(int (*)(void*), void*) = python_function<int(int (*)(void*), void*)>("Py_AddPendingCall");
  void* (*top_frame)(void*) = python_function<void*(void*)>("PyThreadState_GetFrame");
  void* (*outer_frame)(void*) = python_function<void*(void*)>("PyFrame_GetBack");
  void* (*code)(void*) = python_function<void*(void*)>("PyFrame_GetCode");
  int (*line)(void*) = python_function<int(void*)>("PyFrame_GetLineNumber");
  void* (*attribute)(void*,
                     const char*) = python_function<void*(void*, const char*)>("PyObject_GetAttrString");
  const char* (*utf8)(void*) = python_function<const char*(void*)>("PyUnicode_AsUTF8");
  void (*release)(void*) = python_function<void(void*)>("Py_DecRef");
  void (*clear_error)() = python_function<void()>("PyErr_Clear");

  // It is the newest of these, from Python 3.9.
  bool found() const { return top_frame != nullptr; }
};

const FrameApi& frame_api() {
  static const FrameApi api;
  return api;
}

using OwnedObject = std::unique_ptr<void, void (*)(void*)>;

std::string text_attribute(void* object, const char* name) {
  const FrameApi& python = frame_api();
  const OwnedObject value(python.attribute(object, name), python.release);
  const char* text = value ? python.utf8(value.get()) : nullptr;
  if (text == nullptr) python.clear_error();
  return text != nullptr ? text : "?";
}

// Needs the GIL.
std::vector<std::string> python_frames() {
  const FrameApi& python = frame_api();
  std::vector<std::string> frames;
  for (OwnedObject frame(python.top_frame(python.this_thread()), python.release);
       frame && frames.size() < kMostPythonFrames; frame.reset(python.outer_frame(frame.get()))) {
    const OwnedObject code(python.code(frame.get()), python.release);
    std::string file = text_attribute(code.get(), "co_filename");
    if (file.size() > 100) file = "..." + file.substr(file.size() - 97);
    frames.push_back(file + ":" + std::to_string(python.line(frame.get())) + " in " +
                     text_attribute(code.get(), "co_name"));
  }
  return frames;
}

}  // namespace

bool PythonSites::take(pid_t tid, int64_t now_ns, const copies::CallSites::Sample& sample) {
  if (tid != main_thread_) return false;
  if (!waiting_) {
    const FrameApi& python = frame_api();
    if (!python.found() || python.is_initialized() == 0 || python.this_thread() == nullptr) return false;
    if (python.call_later(on_back_in_python, this) != 0) return false;
    waiting_ = {now_ns, {.count = 0}};
  }
  if (now_ns - waiting_->since_ns > kLongestReturnNs) return false;
  waiting_->sum.count += sample.count;
  waiting_->sum.bytes += sample.bytes;
  waiting_->sum.host_ns += sample.host_ns;
  return true;
}

int PythonSites::on_back_in_python(void* self) noexcept {
  auto& sites = *static_cast<PythonSites*>(self);
  if (gettid() != sites.main_thread_) return 0;  // Also true in a forked child, which has no such record.
  const std::optional<Waiting> waiting = std::exchange(sites.waiting_, std::nullopt);
  if (!waiting || record::now_ns() - waiting->since_ns > kLongestReturnNs) return 0;
  try {
    sites.sites_.add(python_frames(), waiting->sum);
  } catch (const std::bad_alloc&) {
    return 0;  // One sample fewer.
  }
  return 0;
}

}  // namespace cutap::agent
