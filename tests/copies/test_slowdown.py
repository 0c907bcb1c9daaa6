"""What each level, and each part of CUPTI, costs a launch-bound decode loop."""

import json
import statistics
import sys
from pathlib import Path

import pytest

LOOP = Path(__file__).with_name("decode_loop.py")
BURST_SECONDS = 0.012
MODES = ("eager", "graphed")
LEVEL_COPIES = "memcpy graph_trace callbacks"
# The agent's level, and what else attaches half-way through.
SETUPS = [
    *[(None, "")] * 3,
    ("off", ""),
    ("copies", ""),
    ("copies", ""),
    ("kernels", ""),
    (None, "torch.profiler"),
    (None, "subscribe"),
    (None, "callbacks"),
    (None, "memcpy"),
    (None, "graph_trace"),
    (None, "memcpy graph_trace"),
    (None, LEVEL_COPIES),
    (None, f"{LEVEL_COPIES} disable"),
    (None, f"{LEVEL_COPIES} disable unsubscribe finalize"),
]


def answer(worker):
    line = worker.stdout.readline()
    assert line, "a worker ended"
    return json.loads(line)


def send(worker, command):
    worker.stdin.write(command + "\n")
    worker.stdin.flush()


def step_times(workers, rounds):
    """For each mode and worker, the median over bursts of the mean step, in seconds."""
    bursts = {mode: [[] for _ in workers] for mode in MODES}
    for _ in range(rounds):
        for index, worker in enumerate(workers):
            for mode in MODES:
                send(worker, f"{mode} {BURST_SECONDS}")
                bursts[mode][index].append(answer(worker)[0])
    return {mode: [statistics.median(times) for times in bursts[mode]] for mode in MODES}


@pytest.mark.gpu_bench
def test_slowdown_of_a_decode_loop(runs, measure):
    fixed = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
    workers = [
        runs.start(sys.executable, LOOP, preload=level is not None, env={**fixed, "CUTAP_CUPTI": level})
        for level, _ in SETUPS
    ]
    for worker in workers:
        answer(worker)
    before = step_times(workers, 15)
    for worker, (_, features) in zip(workers, SETUPS, strict=True):
        send(worker, f"attach {features}")
    for worker in workers:
        answer(worker)
    after = step_times(workers, 25)

    for mode in MODES:
        alone = statistics.median(after[mode][:3])
        drift = alone / statistics.median(before[mode][:3])
        measure(f"{mode} step alone", 1e6 * alone, "us")
        for (level, features), first, second in zip(SETUPS, before[mode], after[mode], strict=True):
            print(f"{mode:8} {level or '-':8} {features:60} {1e6 * first:8.1f} us, then {1e6 * second:8.1f} us")
            # What attaches late is compared with its own process, which takes out luck in memory layout.
            slowdown = second / (first * drift if features else alone) - 1
            name = f"level {level}" if level else f"CUPTI alone, {features}" if features else "no agent (noise)"
            name = name.replace("CUPTI alone, torch", "torch")
            measure(f"{mode} slowdown, {name}", 100 * slowdown, "%", "1" if level == "copies" else "")
    states = {labels["state"] for labels, value in runs.metrics().series("cutap_cupti_state") if value == 1}
    assert states == {"off", "active"}
