"""A failed capture names the first offending call, on whatever thread."""

import json

import pytest

from harness.runs import program

pytestmark = [pytest.mark.gpu_check, pytest.mark.native]


def attempt(runs, *scenario):
    """What the program saw, and the report."""
    seen = json.loads(runs.run(program("graphs_failures"), *scenario).stdout)
    return seen, runs.report()


def findings(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]


def in_stack(offence, function):
    return any(frame.startswith(f"culprit::{function} (graphs_failures+0x") for frame in offence["stack"])


@pytest.mark.parametrize(
    ("scenario", "call", "thread", "reason", "function", "error", "fix"),
    [
        ("watchdog", "cuEventQuery", "watchdog", "event_query", "poll_event", 900, "thread-local"),
        ("data_loader", "cuMemHostAlloc", "pin_memory", "pinned_allocation", "pin_batch", 900, "data loader"),
        ("two_offenders", "cuMemHostAlloc", "pin_memory", "pinned_allocation", "pin_batch", 900, "loader"),
        ("hidden_sync", "cuStreamSynchronize", "engine", "stream_sync", "item", 900, ".item()"),
        (
            "free_after_out_of_memory",
            "cuMemFree",
            "engine",
            "free_after_out_of_memory",
            "allocate_or_empty_cache",
            900,
            "lack of memory",
        ),
        ("module_unload", "cuModuleUnload", "engine", "module_unload", "collect_garbage", 900, "gc.collect"),
        ("legacy_stream", "cuLaunchKernel", "engine", "legacy_stream", "extension_op", 906, "non-blocking"),
    ],
)
def test_names_the_first_offender(runs, scenario, call, thread, reason, function, error, fix):
    seen, report = attempt(runs, scenario)

    assert seen == {"offence": error, "next_launch": 901, "end": 901}
    [failure] = report["capture_failures"]
    assert (failure["call"], failure["thread"], failure["reason"]) == (call, thread, reason)
    assert (failure["mode"], failure["capturing_thread"], failure["error"]) == ("global", "engine", error)
    assert in_stack(failure, function)
    assert not any("libcutap" in frame for frame in failure["stack"])
    [finding] = findings(report, "capture_failure")
    assert call in finding["summary"] and thread in finding["summary"]
    assert fix in finding["fix"]
    assert report["uncaptured_work"] == []

    metrics = runs.metrics()
    assert metrics.total("cutap_graph_captures_total", result="failed") == 1
    assert metrics.total("cutap_graph_captures_total", result="ok") == 0
    assert metrics.total("cutap_graph_capture_failures_total", reason=reason, call=call) == 1
    assert metrics.total("cutap_graph_capture_failures_total") == 1
    assert metrics.total("cutap_kernel_launches_total", mode="eager") == 1


def test_quotes_the_drivers_log(runs):
    _, report = attempt(runs, "hidden_sync")

    [failure] = report["capture_failures"]
    assert "captur" in failure["driver_log"].lower()
    assert "driver: " + failure["driver_log"].split("\n")[0] in runs.cutap("report").stdout.replace("\n", "")


@pytest.mark.parametrize(("number", "mode"), [(1, "thread_local"), (2, "relaxed")])
def test_gives_the_capture_mode(runs, number, mode):
    _, report = attempt(runs, "hidden_sync", number)

    assert [(row["call"], row["mode"]) for row in report["capture_failures"]] == [
        ("cuStreamSynchronize", mode)
    ]


def test_names_the_stream_that_was_not_joined_and_where_it_forked(runs):
    seen, report = attempt(runs, "unjoined_fork")

    assert (seen["next_launch"], seen["end"]) == (0, 904)
    [failure] = report["capture_failures"]
    assert (failure["reason"], failure["stream"]) == ("unjoined_fork", seen["stream"])
    assert in_stack(failure, "fork_into")
    assert seen["stream"] in findings(report, "capture_failure")[0]["summary"]


def test_flags_work_that_went_to_an_uncaptured_stream(runs):
    seen, report = attempt(runs, "uncaptured_stream")

    assert seen == {"offence": 0, "next_launch": 0, "end": 0}
    assert report["capture_failures"] == []
    [work] = report["uncaptured_work"]
    assert (work["call"], work["stream"], work["thread"]) == ("cuLaunchKernel", "legacy default", "engine")
    assert in_stack(work, "extension_op")
    assert len(findings(report, "uncaptured_work")) == 1
    assert report["kernels"]["eager"] == 2


@pytest.mark.parametrize(
    ("scenario", "eager"),
    [("innocent_neighbours", 2), ("deliberate_side_work", 2), ("watchdog_in_thread_local_mode", 1)],
)
def test_blames_nobody_for_a_sound_capture(runs, scenario, eager):
    seen, report = attempt(runs, scenario)

    assert seen == {"offence": 0, "next_launch": 0, "end": 0}
    assert report["capture_failures"] == report["uncaptured_work"] == []
    assert (report["graphs"]["captures"], report["kernels"]["eager"]) == (1, eager)


def test_blames_only_the_capture_that_broke(runs):
    seen, report = attempt(runs, "one_of_two_captures")

    assert seen == {"offence": 900, "second_end": 901, "next_launch": 0, "end": 0}
    assert [row["capturing_thread"] for row in report["capture_failures"]] == ["second"]
    assert (report["graphs"]["captures"], report["graphs"]["failed_captures"]) == (1, 1)


def test_does_not_blame_the_call_that_only_found_the_capture_broken(runs):
    seen, report = attempt(runs, "unobserved_call")

    assert seen == {"offence": 900, "next_launch": 901, "end": 901}
    [failure] = report["capture_failures"]
    assert (failure["call"], failure["noticed_by"]) == ("unknown", "cuLaunchKernel")
    assert runs.metrics().total("cutap_graph_capture_failures_total", reason="unknown", call="unknown") == 1


def test_repeats_share_a_row(runs):
    _, report = attempt(runs, "watchdog", 50)

    assert [row["count"] for row in report["capture_failures"]] == [50]
    assert runs.metrics().total("cutap_graph_capture_failures_total") == 50


def test_the_culprit_is_on_record_before_the_program_dies_of_it(runs):
    assert runs.run(program("graphs_failures"), "watchdog_then_death", check=False).returncode == 3

    [failure] = runs.report()["capture_failures"]
    assert failure["thread"] == "watchdog" and in_stack(failure, "poll_event")
