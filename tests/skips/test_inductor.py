"""The observer against real Inductor, under LD_PRELOAD alone, in a Python that cannot import cutap.

To check another release, run this file with a Python that has it.
"""

import ast
import importlib.metadata
import re
import shutil
from types import SimpleNamespace

import pytest
from skips.marked_lines import PROGRAMS, places, skips_with, without_times

from harness.runs import Runs

PROGRAM = PROGRAMS / "fake_cuda.py"
EVERYTHING = ("compile_time", "shown_in_logs", "run_time")
RELEASE = tuple(int(part) for part in importlib.metadata.version("torch").split(".")[:2])


def since(release, **marks):
    """Expected places, from `mark=(kind, reason)`. An earlier release does not make these decisions."""
    return {(*cause, mark): 1 for mark, cause in marks.items() if release <= RELEASE}


def skipped_whole(*marks):
    """PyTorch 2.8 knows unsafe ops, but does not yet split a graph around them."""
    return {("skip", "incompatible_op", mark): 1 for mark in marks if RELEASE == (2, 8)}


UNSAFE_OP = ("partition", "incompatible_op")
COMPILED = since((2, 9), split=UNSAFE_OP, nothing_graphable=UNSAFE_OP)
COMPILED_OR_CACHED = {
    ("skip", "cpu_op", "uses_cpu"): 1,
    ("skip", "multiple_devices", "two_gpus_call"): 1,
    **skipped_whole("split", "nothing_graphable"),
    # PyTorch logs none of these three.
    ("skip", "cpu_op", "only_cpu_call"): 1,
    **since((2, 9), nothing_graphable_call=("skip", "no_graphable_partition")),
    **since((2, 13), silently_off_call=("skip", "disabled_by_config")),
}
SHOWN_IN_LOGS = {
    ("skip", "multiple_devices", "raises_call"): 1,
    **since((2, 9), logged_split=UNSAFE_OP),
    **skipped_whole("logged_split"),
}
RUN = {
    ("rerecord", "static_input_moved", "weighted"): 2,
    ("rerecord", "managed_tensor_moved", "consumer"): 1,
    ("rerecord", "liveness_changed", "second_call"): 1,
    ("skip", "mutated_inputs", "bump"): 1,
    ("warning", "too_many_shapes", "sized_call"): 1,
    ("warning", "pending_backward", "forward_call"): 1,
}


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    """The program alone and observed, each with an empty cache, then observed on the cache made alone."""
    folder = tmp_path_factory.mktemp("inductor")
    cache = folder / "cache"

    def trial(name, parts, preload):
        runs = Runs(folder / name)
        env = {"TORCHINDUCTOR_CACHE_DIR": cache, "PYTHONHASHSEED": 0}
        done = runs.python(
            PROGRAM, *parts, package=False, preload=preload, driver=False, env=env, timeout=300
        )
        keys = sorted(path.name for path in cache.glob("fxgraph/*/*"))
        return SimpleNamespace(runs=runs, done=done, keys=keys, report=runs.report())

    observed = trial("observed", EVERYTHING, preload=True)
    shutil.rmtree(cache)
    alone = trial("alone", EVERYTHING, preload=False)
    return SimpleNamespace(observed=observed, alone=alone, warm=trial("warm", ["compile_time"], preload=True))


def test_every_decision_is_reported_once_at_the_users_line(trials):
    assert places(trials.observed.report, PROGRAM) == {
        **COMPILED,
        **COMPILED_OR_CACHED,
        **SHOWN_IN_LOGS,
        **RUN,
    }
    metrics = trials.observed.runs.metrics()
    assert metrics.total("cutap_graph_skips_total", kind="rerecord") == 4
    assert metrics.state("cutap_inductor_observer_state") == "on"


def test_compile_ids_are_pytorchs(trials):
    report = trials.observed.report
    assert RELEASE < (2, 11) or "[3/0] [__cudagraphs] skipping cudagraphs" in trials.observed.done.stderr
    assert skips_with(report, code="return a, safe(y)  # uses_cpu")[0]["compile_id"] == "3/0"
    if RELEASE < (2, 7):
        return  # There the id comes from a CompiledFxGraph, which the program's run-time part does without.
    # Functions are numbered as they are first called, whether they are being compiled or run.
    assert skips_with(report, reason="static_input_moved")[0]["compile_id"] == "10/0"
    assert skips_with(report, reason="too_many_shapes")[0]["compile_id"] == "12/0"


def test_rerecording_names_the_input_that_moved(trials):
    [skip] = skips_with(trials.observed.report, reason="static_input_moved")
    assert re.search(r"changed for l_weight_ \(input 0 moved from 0x\w+ to 0x\w+\)", skip["message"])


def test_text_report_has_the_line_the_source_and_a_fix(trials):
    text = trials.observed.runs.cutap("report").stdout
    [skip] = skips_with(trials.observed.report, reason="mutated_inputs")
    assert f"{PROGRAM}:{skip['line']}" in text
    assert "return x.add_(1)  # bump" in text
    assert "mark_static_address" in text


def test_gate_fails_on_a_skip_that_pytorch_never_logs(trials):
    assert trials.warm.runs.cutap("report", "--fail-on", "skip", check=False).returncode == 1
    assert trials.warm.runs.cutap("report", "--fail-on", "rerecord", check=False).returncode == 0


def test_output_decisions_and_cache_are_unchanged(trials):
    observed, alone = trials.observed, trials.alone
    assert "skipping cudagraphs" in alone.done.stderr
    assert RELEASE < (2, 9) or ("Traceback" in alone.done.stderr and "CUDAGraph-unsafe" in alone.done.stderr)
    assert without_times(observed.done.stderr) == without_times(alone.done.stderr)
    assert "cudagraph_skips" in alone.done.stdout
    assert observed.done.stdout == alone.done.stdout
    assert len(alone.keys) >= 8
    assert observed.keys == alone.keys


def test_warm_cache_still_shows_skips_and_partitions(trials):
    counters = dict(ast.literal_eval(trials.warm.done.stdout))
    assert counters["fxgraph_cache_hit"] == 8
    split = since((2, 9), split_call=("partition", "unknown"))
    assert places(trials.warm.report, PROGRAM) == {**COMPILED_OR_CACHED, **split}
    messages = [skip["message"] for skip in skips_with(trials.warm.report, kind="partition")]
    assert messages == ["the graph is split into 3 partitions; outside any graph: app.unsafe.default"] * len(
        split
    )


def test_the_programs_own_log_gives_the_same_findings(trials, tmp_path):
    log = tmp_path / "stderr.log"
    log.write_text(trials.alone.done.stderr)
    from_log = places(trials.alone.runs.report("--log", log), PROGRAM)
    partitions = since((2, 9), logged_split=UNSAFE_OP)
    if RELEASE < (2, 11):  # These print every partition, asked or not.
        partitions |= COMPILED
    if RELEASE < (2, 11) or "ir=MultiOutput" in trials.alone.done.stderr:  # The op's output has a record too.
        partitions = dict.fromkeys(partitions, 2)
    assert from_log == {
        ("skip", "cpu_op", "uses_cpu"): 1,
        ("skip", "mutated_inputs", "bump"): 1,
        **partitions,
        **skipped_whole("split", "nothing_graphable", "logged_split"),
        # These messages carry no stack.
        ("skip", "multiple_devices", "None:None"): 1,
        ("warning", "too_many_shapes", "None:None"): 1,
        ("warning", "pending_backward", "None:None"): 1,
    }


def test_cudagraphs_backend_skip_appears_once_when_cutap_is_also_imported(runs, tmp_path):
    script = tmp_path / "model.py"
    script.write_text(
        "import torch, cutap\n"
        "def forward(x):\n"
        "    return x.sin() + 1  # forward\n"
        "torch.compile(forward, backend='cudagraphs')(torch.ones(4))\n"
    )
    runs.python(script, driver=False)
    assert places(runs.report(), script) == {("skip", "cpu_op", "forward"): 1}
