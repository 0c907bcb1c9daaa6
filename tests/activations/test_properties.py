"""Whatever the program does, and whichever of cutap's own calls fails, the program's results are the same, and
every capture arrives intact or is counted. CUTAP_TEST_LONG=1 tries many more programs."""

import json
import os

import pytest

from harness.runs import program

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


def test_each_of_our_own_driver_calls_may_fail(runs, tmp_path):
    def tour(nth):
        calls = tmp_path / "calls.json"
        env = {"CUSIM_FAIL_FROM": f"libcutap.so:{nth}", "CUSIM_CALLS_FILE": calls, "CUTAP_CUPTI": "off"}
        counts = json.loads(runs.run(RANDOM, "tour", env=env).stdout)
        for record in runs.records():
            record.unlink()
        assert counts["digest"] == expected, f"call {nth} failed"
        return counts, json.loads(calls.read_text())

    expected = json.loads(runs.run(RANDOM, "tour", preload=False).stdout)["digest"]
    counts, calls = tour(0)
    assert (counts["arrived"], counts["dropped"]) == (4, 0)

    total = sum(calls["from_library"].values())
    failed = set()
    for nth in [*range(1, total + 1), *(f"{nth}+" for nth in range(1, total, 16))]:
        failed |= set(tour(nth)[1]["failed"])
    assert failed >= {"cuMemAlloc", "cuLaunchKernel", "cuEventRecord", "cuMemcpyDtoHAsync", "cuEventQuery"}
