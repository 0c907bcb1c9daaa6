"""cutap_report_skip(), from a C program that links the agent."""

import pytest
from skips.marked_lines import skips_with

from harness.runs import program

pytestmark = pytest.mark.native


def test_reported_skips_reach_the_report_and_the_metrics(runs):
    runs.run(program("skips_api"), "report", preload=False)
    report = runs.report()
    fields = ("kind", "reason", "count", "file", "line", "compile_id", "message")
    assert [tuple(skip[field] for field in fields) for skip in report["skips"]] == [
        ("skip", "mutated_inputs", 3, "engine.cc", 41, "decode", 'input 2 is "written"'),
        ("partition", "device_copy", 1, "/app/net.py", 7, None, "cudagraph partition due to DeviceCopy ops."),
        ("warning", "too_many_shapes", 1, None, None, None, ""),
    ]
    assert all(finding["fix"] for finding in report["findings"])
    assert runs.metrics().total("cutap_graph_skips_total", kind="skip", reason="mutated_inputs") == 3


def test_mistakes_are_refused_with_the_remedy(runs):
    lines = runs.run(program("skips_api"), "mistakes", preload=False).stdout.splitlines()
    assert lines == [
        "1 pass a struct whose first field is set to its sizeof",
        "1 give a skip a kind and a reason, or a message",
        "1 kind must be one of skip, partition, rerecord, warning",
        "1 the reason for kind warning must be one of pending_backward, too_many_shapes, unknown, other",
    ]
    assert runs.report()["skips"] == []


def test_a_flood_from_many_threads_is_bounded_counted_and_hides_no_reason(runs):
    runs.run(program("skips_api"), "flood", preload=False)
    report = runs.report()
    flood = skips_with(report, reason="other")
    assert sum(skip["count"] for skip in flood) == 4000
    assert 20 < len(flood) < 400
    [rest] = [skip for skip in flood if skip["file"] is None]
    assert runs.metrics().total("cutap_graph_skip_details_dropped_total") == rest["count"]
    assert [skip["line"] for skip in skips_with(report, reason="sparse")] == [9]
