"""What a capture and host statistics cost, each beside plain PyTorch in the same run.

python bench/health_cpu.py [--rounds N]
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import queue
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import cutap

BATCH = 200


@dataclasses.dataclass(slots=True)
class PlainPacket:
    host_tensor: torch.Tensor
    meta: Any
    created_at: float


class PlainBuffer:
    """Allocate, copy and queue, with no lock, count or bound."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[PlainPacket] = queue.SimpleQueue()

    def capture_async(self, tensor: torch.Tensor, meta: Any = None) -> PlainPacket:
        host = torch.empty(tensor.shape, dtype=tensor.dtype)
        host.copy_(tensor.detach())
        packet = PlainPacket(host, meta, time.perf_counter())
        self._queue.put(packet)
        return packet

    def drain(self) -> list[PlainPacket]:
        return [self._queue.get() for _ in range(self._queue.qsize())]


def time_captures(buffer: Any, tensor: torch.Tensor) -> float:
    started = time.perf_counter()
    for _ in range(BATCH):
        buffer.capture_async(tensor, meta="mlp")
    seconds = time.perf_counter() - started
    assert len(buffer.drain()) == BATCH
    return seconds / BATCH


def time_call(function: Callable[[torch.Tensor], object], tensor: torch.Tensor) -> float:
    started = time.perf_counter()
    function(tensor)
    return time.perf_counter() - started


def compare(
    name: str, ours: Callable[[], float], plain: Callable[[], float], rounds: int, target: str
) -> None:
    pairs = [(ours(), plain()) for _ in range(rounds + 1)][1:]
    mine, theirs = (statistics.median(times) * 1e6 for times in zip(*pairs, strict=True))
    print(f"{name:48}{mine:12.2f}{theirs:12.2f}{mine / theirs:8.2f}  {target}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    rounds = parser.parse_args().rounds
    print(f"PyTorch {torch.__version__}. Medians. cutap uses only the calling thread.")
    print(f"{'':48}{'cutap, us':>12}{'plain, us':>12}{'ratio':>8}  target")

    small = torch.randn(1, 1024)
    with cutap.ActivationBuffer("cpu") as buffer:
        ours = functools.partial(time_captures, buffer, small)
        compare(
            "capture, 4 KB", ours, functools.partial(time_captures, PlainBuffer(), small), rounds * 10, "0.5"
        )

    tapped = torch.nn.Identity()
    taps = cutap.tap(tapped, "Identity")

    def measure(tensor: torch.Tensor) -> None:
        tapped(tensor)
        cutap.flush()

    all_threads = torch.get_num_threads()
    for dtype, target in ((torch.float32, "3"), (torch.bfloat16, "3"), (torch.float16, "")):
        large = torch.randn(16 << 20).to(dtype)
        ours, plain = (functools.partial(time_call, function, large) for function in (measure, torch.sum))
        for threads in sorted({1, all_threads}):
            torch.set_num_threads(threads)
            name = f"statistics, 16M {str(dtype).removeprefix('torch.')}; {threads}-thread torch.sum"
            compare(name, ours, plain, rounds, target)
        assert taps.health()["Identity"].max == large.max().item()


if __name__ == "__main__":
    main()
