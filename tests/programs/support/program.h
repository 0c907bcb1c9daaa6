// What every driver-API test program shares. The same binary runs on the simulator and on a GPU.
//
//   SCENARIO(one_launch) {                      // run as: PROGRAM one_launch [ARGUMENT...]
//     program::use_device();
//     CHECK(program::noop(program::make_stream()));
//     program::count("eager_kernels");          // the last line of stdout is {"eager_kernels": 1}
//   }
//
// A program that defines no main() gets one that runs the named scenario and then prints the counts.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tests/programs/support/kernels.h"

// Each of these exits with status 1 after naming the line, the expression and the result on stderr.
#define CHECK(call) \
  ::program::check_result((::program::announce(#call), (call)), CUDA_SUCCESS, #call, __FILE__, __LINE__)
#define CHECK_RESULT(call, expected) \
  ::program::check_result((::program::announce(#call), (call)), (expected), #call, __FILE__, __LINE__)
#define REQUIRE(...) ::program::require(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

// Makes a driver call and gives its result. Like CHECK, it exempts the call from CUSIM_FAIL_FROM.
#define ANNOUNCED(call) (::program::announce(#call), (call))

#define SCENARIO(name)                                                                         \
  static void scenario_##name();                                                               \
  static const bool scenario_##name##_added = ::program::add_scenario(#name, scenario_##name); \
  static void scenario_##name()

namespace program {

void check_result(CUresult result, CUresult expected, const char* call, const char* file, int line);
void require(bool holds, const char* condition, const char* file, int line);

bool add_scenario(const char* name, void (*run)());
// Runs the scenario that argv[1] names. With no such name it lists them all and returns 2.
int run_scenario(int argc, char** argv);
// The arguments after the scenario's name, from 0.
const char* argument(size_t index, const char* otherwise = "");
int64_t integer_argument(size_t index, int64_t otherwise);

// The program's own account of what it did, safe on any thread. count() adds; the others replace.
void count(std::string_view name, int64_t amount = 1);
void note(std::string_view name, std::string_view text);
void note_number(std::string_view name, double value);
// Prints them all as one JSON object on one line of stdout.
void print_counts();

// Calls cuInit, retains the device's primary context, makes it current on this thread and loads the test
// kernels into it, so that no module loads later, during a capture.
CUcontext use_device(int ordinal = 0);
int device_count();
// Whether device 0 says that it is simulated. For skipping what one side cannot do, not for expecting less.
bool simulated();
// Names the calling thread (15 characters at most).
void name_thread(const char* name);

CUstream make_stream(unsigned flags = CU_STREAM_NON_BLOCKING);
CUevent make_event(unsigned flags = CU_EVENT_DEFAULT);
CUdeviceptr device_memory(size_t bytes);
void* pinned_memory(size_t bytes);

// One synchronous cuMemcpyDtoH, which does not wait for non-blocking streams.
template <class T>
std::vector<T> read_device(CUdeviceptr source, size_t count) {
  std::vector<T> values(count);
  CHECK(cuMemcpyDtoH(values.data(), source, count * sizeof(T)));
  return values;
}

// The graph of whatever `work` sends to `stream`.
template <class Work>
CUgraph capture(CUstream stream, Work&& work, CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) {
  CUgraph graph = nullptr;
  CHECK(cuStreamBeginCapture(stream, mode));
  work();
  CHECK(cuStreamEndCapture(stream, &graph));
  return graph;
}

CUgraphExec instantiate(CUgraph graph);

}  // namespace program
