// Links: cutap_agent
// Eager captures on CUDA streams: never blocking, pacing, contexts, and the ends of a context and a process.
#include <unistd.h>

#include <cmath>
#include <thread>

#include "tests/programs/taps.h"

using cutap::ActivationBuffer;
using cutap::Captured;
using program::Floats;
using program::roomy;

namespace {

CUcontext make_context() {
  CUcontext context = nullptr;
  CHECK(cuInit(0));
  CHECK(cuCtxCreate(&context, nullptr, 0, 0));
  program::load_kernels();
  return context;
}

// Takes all that is queued. Each must be intact, and with the drops they must make `captured`.
void account_for(const ActivationBuffer& buffer, int captured) {
  int arrived = 0;
  for (; const auto packet = buffer.drain(program::patience); ++arrived) {
    program::require_filled(*packet, static_cast<float>((*packet)->meta), __FILE__, __LINE__);
  }
  REQUIRE_EQ(buffer.counts().queued, 0);
  REQUIRE_EQ(arrived + buffer.counts().dropped, captured);
  program::count("arrived", arrived);
  program::count("dropped", captured - arrived);
}

void capture_steps(const ActivationBuffer& buffer, const Floats& state, CUstream stream, int first, int end) {
  for (int step = first; step < end; ++step) {
    state.fill(stream, static_cast<float>(step));
    buffer.capture(state.tensor(), stream, step);
  }
}

}  // namespace

// The device is busy throughout, and the arena fills. The argument is the buffer's flags.
SCENARIO(never_blocks) {
  program::use_device();
  CUstream stream = program::make_stream();
  const Floats state(1024);
  const ActivationBuffer buffer("cuda:0", {.flags = static_cast<uint32_t>(program::integer_argument(0, 0)),
                                           .stream = program::make_stream(),
                                           .pool_bytes = 1 << 20,
                                           .arena_bytes = 20 * 4096,
                                           .staging_bytes = 1});
  const cutap::Tap tap("busy");
  cutap::check(cutap_taps_reserve("cuda:0"));
  capture_steps(buffer, state, stream, 0, 1);
  NEXT_PACKET(buffer, 0);
  const auto synchronizations = EXPORTED(cusim_thread_synchronizations);
  {
    const program::Stall stall(stream);
    const uint64_t before = synchronizations ? synchronizations() : 0;
    capture_steps(buffer, state, stream, 1, 26);
    REQUIRE_ERROR("arena_full: ");
    REQUIRE_EQ(tap.observe(state.tensor(), stream), Captured::no_packet);
    REQUIRE(!buffer.drain({}) && !cutap::flush_taps({}));
    if (synchronizations) REQUIRE_EQ(synchronizations(), before);
    REQUIRE(stall.holds());
  }
  account_for(buffer, 25);
  REQUIRE_EQ(buffer.counts().dropped, 5);
}

// Tensors of many chunks, on several streams and threads. Each element has a value of its own.
SCENARIO(bulk) {
  CUcontext context = program::use_device();
  const int64_t count = program::integer_argument(0, 0);
  const auto bytes = static_cast<uint64_t>(count) * 4;
  std::vector<int32_t> values(count + 8);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int32_t>(i);
  const CUdeviceptr data = program::device_memory(values.size() * 4);
  CHECK(cuMemcpyHtoD(data, values.data(), values.size() * 4));
  CHECK(cuCtxSynchronize());
  for (const uint32_t flags : {0, +CUTAP_BUFFER_UNPINNED}) {
    const ActivationBuffer buffer("cuda:0",
                                  {.flags = flags, .pool_bytes = 9 * bytes, .arena_bytes = 9 * bytes});
    const auto produce = [&](uint64_t first) {
      CHECK(cuCtxSetCurrent(context));
      CUstream stream = program::make_stream();
      for (uint64_t shift = first; shift < first + 4; ++shift) {
        const cutap::Tensor tensor(reinterpret_cast<int32_t*>(data) + shift, {CUTAP_INT, 32, 1}, {count});
        REQUIRE_EQ(buffer.capture(tensor.on(CUTAP_CUDA), stream, shift), Captured::queued);
      }
    };
    const std::jthread producers[] = {std::jthread(produce, 0), std::jthread(produce, 4)};
    for (int i = 0; i < 8; ++i) {
      const cutap::Packet packet = buffer.take(program::patience).value();
      REQUIRE(std::equal(packet.data<int32_t>(), packet.data<int32_t>() + count, &values[packet->meta]));
    }
  }
}

// DLPack has a device type of its own for it.
SCENARIO(managed_memory) {
  program::use_device();
  CUstream stream = program::make_stream();
  CUdeviceptr data = 0;
  CHECK(cuMemAllocManaged(&data, 4096, CU_MEM_ATTACH_GLOBAL));
  CHECK(program::fill(stream, data, 1024, 6));
  const ActivationBuffer buffer("cuda:0", roomy);
  buffer.capture(cutap::Tensor(reinterpret_cast<void*>(data), cutap::float32, {1024}).on(13), stream);
  NEXT_PACKET(buffer, 6);
}

SCENARIO(steady_state) {
  program::use_device();
  CUstream stream = program::make_stream();
  const Floats state(1024);
  const ActivationBuffer buffer("cuda:0", roomy);
  const auto calls = EXPORTED(cusim_calls);
  const auto allocations = [&] {
    return calls("cuMemAlloc") + calls("cuMemHostRegister") + calls("cuEventCreate") +
           calls("cuStreamCreate");
  };
  {
    const program::Stall stall(stream);
    capture_steps(buffer, state, stream, 0, 4);
  }
  account_for(buffer, 4);
  const uint64_t warm = allocations();
  for (int round = 0; round < 20; ++round) {
    capture_steps(buffer, state, stream, 0, 4);
    account_for(buffer, 4);
  }
  REQUIRE_EQ(allocations(), warm);
}

SCENARIO(memory_comes_back) {
  program::use_device();
  CUstream stream = program::make_stream();
  const Floats state(1024);
  const auto allocated = [] {
    using cutap::simulator::Memory;
    return EXPORTED(cusim_allocated_bytes)(Memory::device) + EXPORTED(cusim_allocated_bytes)(Memory::pinned);
  };
  const uint64_t before = allocated();
  capture_steps(ActivationBuffer("cuda:0", roomy), state, stream, 0, 4);
  REQUIRE_EQ(allocated(), before);

  cutap_buffer_options options = {.size = sizeof options, .device = "cuda:0", .pool_bytes = 4096};
  options.staging_bytes = uint64_t{1} << 45;
  cutap_buffer* refused = nullptr;
  REQUIRE_EQ(cutap_buffer_create(&options, &refused), CUTAP_OUT_OF_MEMORY);
  REQUIRE_ERROR("cannot reserve the staging area for cuda:0");
  REQUIRE_EQ(allocated(), before);
}

// With device 1 current, a buffer on device 0 works and leaves it so.
SCENARIO(two_devices) {
  program::use_device(0);
  CUstream near = program::make_stream();
  const Floats state(1024);
  state.fill(near, 3);
  CUcontext second = program::use_device(1);
  CUstream far = program::make_stream();
  const Floats misplaced(1024);
  const ActivationBuffer buffer("cuda:0", roomy);
  buffer.capture(state.tensor(), near);
  NEXT_PACKET(buffer, 3);
  const auto refused = [&](const cutap_tensor& tensor, CUstream stream, const char* cause) {
    REQUIRE_EQ(cutap_buffer_capture(buffer.get(), &tensor, stream, 0, 0), CUTAP_CAPTURE_REFUSED);
    REQUIRE_ERROR(cause);
  };
  refused(misplaced.tensor(), near, "memory is on another device");
  refused(state.tensor(), far, "the stream does not belong to cuda:0");

  const cutap::Tap tap("either");
  tap.observe(state.tensor(), near);
  tap.observe(misplaced.tensor().on(CUTAP_CUDA, 1), far);
  REQUIRE(cutap::flush_taps(program::patience));
  REQUIRE_EQ(tap.health().measured, 2);
  CUcontext current = nullptr;
  CHECK(cuCtxGetCurrent(&current));
  REQUIRE(current == second);
}

// The argument says how it ends. A new context, which may well have the old one's handle, works again.
SCENARIO(context_ends) {
  const std::string how = program::argument(0);
  const cutap::Tap tap("across contexts");
  for (int round = 1; round <= 2; ++round) {
    CUcontext context = how == "destroy" ? make_context() : program::use_device();
    program::load_kernels();
    CUstream stream = program::make_stream();
    const Floats state(1024);
    const ActivationBuffer buffer("cuda:0", roomy);
    capture_steps(buffer, state, stream, 0, 1);
    const cutap::Packet held = NEXT_PACKET(buffer, 0);
    tap.observe(state.tensor(), stream);
    REQUIRE(cutap::flush_taps(program::patience));
    CUgraphExec exec =
        program::instantiate(program::capture(stream, [&] { capture_steps(buffer, state, stream, 9, 10); }));
    {
      const program::Stall stall(stream);
      capture_steps(buffer, state, stream, 1, 5);
      CHECK(cuGraphLaunch(exec, stream));
      if (how == "destroy") CHECK(cuCtxDestroy(context));
      if (how == "reset") CHECK(cuDevicePrimaryCtxReset(0));
      if (how != "destroy") CHECK(cuDevicePrimaryCtxRelease(0));
    }
    REQUIRE_DROP(buffer.capture(state.tensor(), nullptr), "device_lost");
    account_for(buffer, 6);
    program::require_filled(held, 0, __FILE__, __LINE__);
    REQUIRE_EQ(tap.health().measured, round);
  }
}

SCENARIO(sticky_error) {
  program::use_device();
  CUstream stream = program::make_stream();
  const Floats state(1024);
  const ActivationBuffer buffer("cuda:0", roomy);
  const cutap::Tap tap("doomed");
  cutap::check(cutap_taps_reserve("cuda:0"));
  capture_steps(buffer, state, stream, 0, 1);
  const cutap::Packet held = NEXT_PACKET(buffer, 0);
  {
    const program::Stall stall(stream);
    CHECK(program::fault(stream));
    capture_steps(buffer, state, stream, 1, 4);
    tap.observe(state.tensor(), stream);
  }
  CHECK_RESULT(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
  REQUIRE_DROP(buffer.capture(state.tensor(), stream), "device_error");
  REQUIRE_ERROR("CUDA_ERROR_ILLEGAL_ADDRESS");
  REQUIRE_DROP(tap.observe(state.tensor(), stream), "device_error");
  account_for(buffer, 4);
  REQUIRE(cutap::flush_taps(program::patience));
  REQUIRE_EQ(tap.health().measured, 0);
  program::require_filled(held, 0, __FILE__, __LINE__);
  CHECK_RESULT(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

// The process exits while one thread taps and another waits for a packet.
SCENARIO(exit_while_tapping) {
  CUcontext context = program::use_device();
  const auto* buffer = new ActivationBuffer("cuda:0", roomy);
  const cutap::Tap tap("to the end", {.buffer = buffer->get()});
  std::thread([buffer] {
    while (buffer->take()) {
    }
  }).detach();
  std::thread([context, tap, state = Floats(256), stream = program::make_stream()] {
    CHECK(cuCtxSetCurrent(context));
    const cutap::Tensor tensor = state.tensor();
    const cutap_tensor described = tensor;
    for (;; usleep(200)) cutap_tap_observe(tap.get(), &described, stream);
  }).detach();
  while (buffer->counts().arrived < 20) usleep(200);
}
