"""Whatever the program does, and whichever of cutap's own calls fails, the program's results are the same,
and every capture arrives intact or is counted. CUTAP_TEST_LONG=1 tries many more programs."""

import json
import os

import pytest

from harness.runs import SANITIZER_RUNTIME, program

pytestmark = pytest.mark.native

RANDOM = program("taps_random")


@pytest.mark.gpu_check
def test_random_programs(runs):
    seeds = 2000 if os.environ.get("CUTAP_TEST_LONG") else 40
    alone = json.loads(runs.run(RANDOM, "random", 1, seeds, preload=False, timeout=1200).stdout)
    tapped = json.loads(runs.run(RANDOM, "random", 1, seeds, timeout=1200).stdout)

    assert tapped["digest"] == alone["digest"]
    assert alone["arrived"] == 0
    assert tapped["arrived"] > tapped["dropped"] > 0
    metrics = runs.metrics()
    assert metrics.total("cutap_activation_captures_total", tap="unnamed") == tapped["arrived"]
    assert metrics.total("cutap_activation_captures_total") + metrics.total(
        "cutap_activation_drops_total"
    ) == sum(tapped[count] for count in ("arrived", "dropped", "health_firings"))


@pytest.fixture
def tour(runs, tmp_path):
    """Runs the tour with these faults. Returns its counts, and the simulator's."""
    expected = json.loads(runs.run(RANDOM, "tour", preload=False).stdout)["digest"]

    def run(**faults):
        calls = tmp_path / "calls.json"
        done = runs.run(RANDOM, "tour", env={**faults, "CUSIM_CALLS_FILE": calls, "CUTAP_CUPTI": "off"})
        counts = json.loads(done.stdout)
        for record in runs.records():
            record.unlink()
        assert counts["digest"] == expected, faults
        return counts, json.loads(calls.read_text())

    return run


def test_each_of_our_own_driver_calls_may_fail(tour):
    counts, calls = tour(CUSIM_FAIL_FROM="libcutap.so:0")
    assert (counts["arrived"], counts["dropped"]) == (4, 0)

    failed = set()
    for nth in range(1, sum(calls["from_library"].values()) + 1, 3 if SANITIZER_RUNTIME else 1):
        failed |= set(tour(CUSIM_FAIL_FROM=f"libcutap.so:{nth}")[1]["failed"])
    assert len(failed) > len(calls["from_library"]) // 2


@pytest.mark.parametrize(
    "function", ["cuMemcpyDtoHAsync", "cuMemcpyDtoDAsync", "cuEventQuery", "cuStreamGetCaptureInfo"]
)
def test_one_of_them_may_fail_for_good(tour, function):
    counts, _ = tour(CUSIM_FAIL=f"{function}:1+")

    assert counts["arrived"] == 0 < counts["dropped"]
