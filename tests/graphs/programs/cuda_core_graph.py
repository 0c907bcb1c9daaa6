"""Captures a graph, replays it and copies, on NVIDIA's cuda-core. It stays until its input ends."""

import ctypes
import json
import sys

try:
    from cuda.core import Device, LaunchConfig, LegacyPinnedMemoryResource, Program, ProgramOptions, launch
except ImportError:
    from cuda.core.experimental import (
        Device,
        LaunchConfig,
        LegacyPinnedMemoryResource,
        Program,
        ProgramOptions,
        launch,
    )

# The simulator has a host twin for a kernel of this name.
SOURCE = """
extern "C" __global__ void test_add(float* values, unsigned long long count, float amount) {
  if (threadIdx.x < count) values[threadIdx.x] += amount;
}
"""
EAGER, CAPTURED, REPLAYS, VALUES = 5, 3, 70, 256

device = Device()
device.set_current()
stream = device.create_stream()
options = ProgramOptions(arch="sm_{}{}".format(*device.compute_capability))
kernel = Program(SOURCE, "c++", options).compile("cubin").get_kernel("test_add")
pinned = LegacyPinnedMemoryResource().allocate(4 * VALUES)
host = (ctypes.c_float * VALUES).from_address(int(pinned.handle))
host[:] = [0] * VALUES
values = device.allocate(4 * VALUES, stream=stream)


def add_one(target):
    config = LaunchConfig(grid=1, block=VALUES)
    launch(target, config, kernel, values, ctypes.c_uint64(VALUES), ctypes.c_float(1))


values.copy_from(pinned, stream=stream)
for _ in range(EAGER):
    add_one(stream)
builder = stream.create_graph_builder().begin_building()
for _ in range(CAPTURED):
    add_one(builder)
graph = builder.end_building().complete()
for _ in range(REPLAYS):
    graph.launch(stream)
values.copy_to(pinned, stream=stream)
stream.sync()

assert list(host) == [EAGER + CAPTURED * REPLAYS] * VALUES, list(host)
print(
    json.dumps({"eager": EAGER, "graph": CAPTURED * REPLAYS, "replays": REPLAYS, "bytes": 4 * VALUES}),
    flush=True,
)
sys.stdin.read()
