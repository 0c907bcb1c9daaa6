"""Words for what Inductor decides without saying so. These functions only read its objects."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

_SKIPPING = "skipping cudagraphs due to "
_MAX_NAMES = 5


class Decision(NamedTuple):
    message: str
    kind: str | None = None
    reason: str | None = None


def silent_skip(graph: Any) -> Decision | None:
    """Why a CompiledFxGraph that should have been graphed was not, when PyTorch logged nothing."""
    devices = set(graph.device_types) - {"meta"}
    if not devices:
        return None  # It only makes views, so there is nothing to launch.
    if devices == {"cpu"}:
        return Decision("every op of this graph runs on the CPU", "skip", "cpu_op")
    if graph.disabled_cudagraphs_reason:
        return Decision(_SKIPPING + graph.disabled_cudagraphs_reason)
    if graph.cudagraph_info is not None and graph.cudagraph_info.cudagraph_fail_reasons:
        return Decision(_SKIPPING + str(list(graph.cudagraph_info.cudagraph_fail_reasons)))
    config = sys.modules["torch._inductor.config"]
    if getattr(config, "cudagraph_policy", None) is not None:
        return Decision("config.cudagraph_policy chose not to wrap this graph", "skip", "disabled_by_config")
    if getattr(config, "graph_partition", False) and not graph.partition_maps:
        return Decision("no partition can be graphed" + _ops_outside(graph), "skip", "no_graphable_partition")
    return Decision("Inductor turned CUDA graphs off without giving a reason", "skip", "unknown")


def unexplained_partitions(graph: Any) -> Decision | None:
    """Inductor's cache keeps a graph's number of partitions, but not why it was split."""
    count = graph.counter_deltas.get("cudagraph_partitions", 0)
    if count < 2:
        return None
    return Decision(
        f"the graph is split into {count} partitions" + _ops_outside(graph), "partition", "unknown"
    )


def _ops_outside(graph: Any) -> str:
    # Generated code keeps each graphed partition in a function of its own, and all else in Runner.call.
    call = str(graph.source_code).partition("def call(self")[2].partition("\nrunner = ")[0]
    found = re.findall(
        r"^ +(?:\w+ = )?(?:torch\.ops\.([\w.]+)|((?:cpp|triton)_\w+)(?:\.run)?|\w+\.(copy_))\(", call, re.M
    )
    names = list(dict.fromkeys("".join(groups) for groups in found))
    return f"; outside any graph: {_first_few(names)}" if names else ""


def rerecording(manager: Any, inputs: Sequence[Any], function_id: Any) -> Decision | None:
    """Why a CUDAGraphTreeManager is about to record a function again; None for its first recording.

    PyTorch's own explanation needs DEBUG logging, which formats strings on every replay.
    """
    siblings = (manager.roots if manager.current_node is None else manager.current_node.children).get(
        function_id
    )
    if not siblings:
        return None
    latest = siblings[-1]
    recorded = latest.static_input_data_ptrs
    # Newer releases stop checking an input that keeps moving, and copy it instead.
    checked = sorted(getattr(latest, "tensor_static_input_idxs", latest.static_input_idxs))
    moved = [i for i in checked if recorded[i] is not None and inputs[i].data_ptr() != recorded[i]]
    if not moved:
        return Decision(
            "outputs that were dead when it was recorded are alive", "rerecord", "liveness_changed"
        )
    managed = [index for index in moved if index in latest.cudagraph_managed_idxs]
    first = (managed or moved)[0]
    address = inputs[first].data_ptr()
    # A backend that calls cudagraphify() itself need not describe its inputs.
    described = dict(enumerate(latest.wrapped_function.placeholders))
    names = [described[index].name if index in described else f"input {index}" for index in managed or moved]
    nodes = (described[first], *described[first].users) if first in described else ()
    stacks = [node.stack_trace for node in nodes if node.stack_trace]
    message = (
        f"{'cudagraph managed tensor' if managed else 'static input'} data pointer changed for "
        f"{_first_few(names)} (input {first} moved from {recorded[first]:#x} to {address:#x})"
    )
    reason = "managed_tensor_moved" if managed else "static_input_moved"
    return Decision("\n".join([message, *stacks[:1]]), "rerecord", reason)


def _first_few(names: list[str]) -> str:
    rest = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {rest} more" if rest > 0 else "")
