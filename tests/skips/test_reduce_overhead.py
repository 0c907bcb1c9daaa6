"""The observer on a real GPU, under LD_PRELOAD alone."""

import json

import pytest
from skips.marked_lines import PROGRAMS, places, skips_with

pytestmark = pytest.mark.gpu_only
PROGRAM = PROGRAMS / "reduce_overhead.py"
ALWAYS = {
    ("skip", "mutated_inputs", "mutates"): 1,
    ("skip", "no_graphable_partition", "nothing_graphable_call"): 1,
    ("rerecord", "static_input_moved", "weight"): 3,
    ("warning", "too_many_shapes", "sized_call"): 1,
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return {"TORCHINDUCTOR_CACHE_DIR": tmp_path_factory.mktemp("cache")}


@pytest.fixture(scope="module")
def cold(module_runs, cache):
    module_runs.python(PROGRAM, package=False, env=cache)
    module_runs.cutap("report")
    return module_runs.report()


def test_healthy_function_replays_and_has_no_skip(cold, module_runs):
    assert module_runs.metrics().state("cutap_inductor_observer_state") == "on"
    assert [skip for skip in cold["skips"] if skip["compile_id"] in ("0/0", None)] == []
    assert cold["graphs"]["launches"] >= 20


def test_each_decision_is_reported_at_its_line(cold):
    assert places(cold, PROGRAM) == {
        **ALWAYS,
        ("partition", "incompatible_op", "split"): 1,
        ("partition", "incompatible_op", "nothing_graphable"): 1,
    }


def test_rerecording_names_the_input_that_moved(cold):
    [skip] = skips_with(cold, kind="rerecord")
    assert "static input data pointer changed for arg" in skip["message"]
    assert skip["compile_id"] == "4/0"


def test_warm_cache_is_reported_too(cold, cache, runs):
    counters = json.loads(runs.python(PROGRAM, package=False, env=cache).stdout)
    assert counters["fxgraph_cache_hit"] >= 5
    assert places(runs.report(), PROGRAM) == {**ALWAYS, ("partition", "unknown", "split_call"): 1}
