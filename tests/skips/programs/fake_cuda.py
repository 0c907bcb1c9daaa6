"""Drives real Inductor through its CUDA graph decisions with no GPU, and prints what it decided.

Compile-time decisions run on fake CUDA tensors, over ops that need no Triton. Run-time decisions run the
real tree manager on CPU tensors, with only its calls to the device replaced. A trailing `# name` comment
marks each line that a report should point at. It runs on PyTorch 2.6 and later.
"""

import importlib.util
import inspect
import logging
import sys
import traceback
from unittest import mock

import torch
from torch._dynamo.utils import counters
from torch._guards import CompileContext, TracingContext
from torch._inductor import compile_fx, config, cudagraph_trees, cudagraph_utils, scheduler
from torch._subclasses.fake_tensor import FakeTensorMode

library = torch.library.Library("app", "DEF")
UNSAFE = (torch.Tag.cudagraph_unsafe,) if hasattr(torch.Tag, "cudagraph_unsafe") else ()
for name, tags in (("safe", ()), ("unsafe", UNSAFE)):
    library.define(f"{name}(Tensor x) -> Tensor", tags=tags)
    library.impl(name, lambda x: x.clone(), "CompositeExplicitAutograd")
    torch.library.register_fake(f"app::{name}", torch.empty_like, lib=library)
safe, unsafe = torch.ops.app.safe, torch.ops.app.unsafe

scheduler.has_triton = lambda *_, **__: True
config.pattern_matcher = False
config.compile_threads = 1
config.fx_graph_cache = True
with FakeTensorMode(allow_non_fake_inputs=True):
    gpu0, gpu1, cpu = (torch.empty(4, device=device) for device in ("cuda:0", "cuda:1", "cpu"))


def inductor(function, **options):
    options = {name: value for name, value in options.items() if name in config.get_config_copy()}

    def backend(graph, inputs):
        inputs = [TracingContext.get().fake_mode.from_tensor(tensor) for tensor in inputs]
        compile_fx.compile_fx(graph, inputs, config_patches={"triton.cudagraphs": True, **options})
        return graph.forward  # Generated code cannot run on fake tensors.

    return torch.compile(function, backend=backend)


def healthy(x):
    return safe(x)


def split(x):
    y = unsafe(safe(x))  # split
    return safe(y)


def nothing_graphable(x):
    return unsafe(x)  # nothing_graphable


def uses_cpu(x, y):
    a = safe(x)
    return a, safe(y)  # uses_cpu


def two_gpus(x, y):
    return safe(x), safe(y)


def only_cpu(x):
    return safe(safe(x))


def silently_off(x):
    return safe(safe(safe(x)))


def not_asked(x):
    return unsafe(unsafe(x))


def raises(x, y):
    return safe(y), safe(x)


def compile_time():
    inductor(healthy)(gpu0)
    inductor(split)(gpu0)  # split_call
    inductor(nothing_graphable)(gpu0)  # nothing_graphable_call
    inductor(uses_cpu, graph_partition=False)(gpu0, cpu)
    inductor(only_cpu)(cpu)  # only_cpu_call
    inductor(silently_off, force_disable_cudagraph_TESTING_ONLY=True)(gpu0)  # silently_off_call
    inductor(not_asked, **{"triton.cudagraphs": False})(gpu0)
    logging.disable(logging.CRITICAL)
    inductor(two_gpus)(gpu0, gpu1)  # two_gpus_call
    logging.disable(logging.NOTSET)


def shown_in_logs():
    """What a user who turned logging on, or made skips fatal, reads on stderr."""
    torch._logging.set_logs(cudagraphs=True, perf_hints=True)
    inductor(lambda x: safe(unsafe(x)), fx_graph_cache=False)(gpu0)  # logged_split
    torch._logging.set_logs()
    try:
        inductor(raises, **{"triton.cudagraph_or_error": True})(gpu0, gpu1)  # raises_call
    except Exception:
        traceback.print_exc()


class HostNode(cudagraph_trees.CUDAGraphNode):
    """Keeps PyTorch's own checks of pointers and liveness, and calls the function instead of a graph."""

    def _allocate_and_copy_recording_inputs(self, inputs):
        return list(inputs)

    def _record(self, model, inputs):
        outputs = list(model(inputs))
        self.outputs_weakrefs[:] = map(cudagraph_trees.StorageWeakRefWrapper, outputs)
        self.output_storage_alias[:] = [cudagraph_trees.UnaliasedStorage] * len(outputs)
        self.recorded_liveness_after_graph = self._get_liveness(self.path_weakrefs)
        self.live_indices_after_graph = [
            (depth, index)
            for depth, level in enumerate(self.recorded_liveness_after_graph)
            for index, is_live in enumerate(level)
            if is_live
        ]
        return outputs

    def run_first_inputs(self, _inputs):
        outputs, self.recording_outputs = self.recording_outputs, None
        self.arrays = [output.numpy().copy() for output in outputs]
        return outputs

    def run(self, inputs):
        inputs.clear()
        outputs = list(map(torch.from_numpy, self.arrays))
        self.outputs_weakrefs[:] = map(cudagraph_trees.StorageWeakRefWrapper, outputs)
        return outputs


TREES_TAKE_AN_ID = "compile_id" in inspect.signature(cudagraph_trees.cudagraphify).parameters


def trees(function, *, static=(), mutated=(), training=False, dynamic=False):
    def backend(graph, inputs):
        def call(arguments):
            outputs = graph(*arguments)
            arguments.clear()
            return outputs

        graphed = cudagraph_trees.cudagraphify_impl(
            call,
            [int(value.node.hint) if isinstance(value, torch.SymInt) else value for value in inputs],
            static,
            device_index=0,
            is_backward=False,
            is_inference=not training,
            placeholders=cudagraph_utils.get_placeholder_info(graph.graph),
            mutated_input_idxs=mutated,
            **({"compile_id": CompileContext.current_compile_id()} if TREES_TAKE_AN_ID else {}),
        )
        return lambda *arguments: graphed(list(arguments))

    return torch.compile(function, backend=backend, dynamic=dynamic)


def weighted(weight):
    return weight * 2  # weighted


def bump(x):
    return x.add_(1)  # bump


def run_time():
    step = trees(weighted, static=[0])
    weights = [torch.ones(4) for _ in range(3)]
    for weight in weights * 20:  # Three recordings, then replays that pass over the ones that do not fit.
        step(weight)

    trees(bump, mutated=[0])(torch.ones(4))

    sized = trees(lambda x: x + 1, dynamic=True)
    for size in range(2, 13):
        sized(torch.ones(size))  # sized_call

    first, second = trees(lambda x: (x + 2, x + 3)), trees(lambda x: x + 4)
    for keep in (False, True):
        torch.compiler.cudagraph_mark_step_begin()
        kept, maybe = first(weights[0])
        if not keep:
            del maybe
        second(weights[0])  # second_call
        kept = maybe = None
    del kept

    producer = trees(lambda x: x + 5)
    consumer = trees(lambda x: x + 6)  # consumer
    for _ in range(2):
        torch.compiler.cudagraph_mark_step_begin()
        consumer(producer(weights[0]))

    cudagraph_trees.MarkStepBox.mark_step_counter = 0
    forward = trees(lambda x: x + 7, training=True)
    pending = []
    for _ in range(4):
        pending.append(forward(weights[0]))  # forward_call
    print("recordings", cudagraph_trees.get_manager(0).new_graph_id().id)


class TorchWithoutDevice:
    cuda = accelerator = mock.MagicMock()

    def __getattr__(self, name):
        return getattr(torch, name)


def replace_the_device():
    config.triton.skip_cudagraph_warmup = True
    config.triton.cudagraph_dynamic_shape_warn_limit = 8
    config.triton.slow_path_cudagraph_asserts = False
    cudagraph_trees.torch = TorchWithoutDevice()
    cudagraph_trees.CUDAGraphNode = HostNode
    cudagraph_trees.CUDAGraphTreeManager.apply_checkpoint_execution_state_in_allocator = mock.Mock()
    cudagraph_trees.CUDAGraphTreeManager.dealloc_current_path_weakrefs = mock.Mock()
    if backend := sys.modules.get("torch._inductor.graph_tree_backend"):
        backend.get_graph_interface = backend.get_allocator_interface = mock.MagicMock()


@torch.compile(backend="eager")
def imports(x):
    torch._dynamo.graph_break()
    torch.compiler.disable(importlib.util.find_spec, recursive=False)("no_such_module")
    return x


if "compile_time" in sys.argv:
    compile_time()
if "shown_in_logs" in sys.argv:
    shown_in_logs()
if "run_time" in sys.argv:
    replace_the_device()
    run_time()
    imports(torch.ones(1))
    print("frames that Dynamo saw", counters["frames"]["total"])
print(sorted(counters["inductor"].items()))
