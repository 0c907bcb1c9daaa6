"""Launches a Triton kernel through Triton's own launcher, eagerly and in a capture."""

import ctypes
import json
import sys

import triton
import triton.language as tl

EAGER, CAPTURED, REPLAYS = 12, 3, 20
driver = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    result = getattr(driver, name)(*arguments)
    assert result == 0, f"{name} returned {result}"


def make(name, *arguments):
    handle = ctypes.c_void_p()
    call(name, ctypes.byref(handle), *arguments)
    return handle


@triton.jit
def count_launch(counter):
    tl.store(counter, tl.load(counter) + 1)


class Counter:
    dtype = tl.int32

    def __init__(self):
        self.address = make("cuMemAlloc_v2", ctypes.c_size_t(4))
        call("cuMemsetD32_v2", self.address, 0, ctypes.c_size_t(1))
        call("cuCtxSynchronize")

    def data_ptr(self):
        return self.address.value

    def read(self):
        value = ctypes.c_int32()
        call("cuCtxSynchronize")
        call("cuMemcpyDtoH_v2", ctypes.byref(value), self.address, ctypes.c_size_t(4))
        return value.value


call("cuInit", 0)
call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", 0))
stream = make("cuStreamCreate", 1)
counter = Counter()
# PyTorch finds no device on the simulator, and Triton would believe it.
hidden = {"torch": None} if "--without-torch" in sys.argv else {}
sys.modules.update(hidden)
active = triton.runtime.driver.active
for name in hidden:
    del sys.modules[name]
active.get_current_device = lambda: 0
active.get_current_stream = lambda _: stream.value

for _ in range(EAGER):
    kernel = count_launch[(1,)](counter)
graph = ctypes.c_void_p()
call("cuStreamBeginCapture_v2", stream, 0)
for _ in range(CAPTURED):
    count_launch[(1,)](counter)
call("cuStreamEndCapture", stream, ctypes.byref(graph))
executable = make("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))
for _ in range(REPLAYS):
    call("cuGraphLaunch", executable, stream)

counts = {"eager": EAGER, "graph": CAPTURED * REPLAYS, "run": counter.read(), "registers": kernel.n_regs}
print(json.dumps(counts))
