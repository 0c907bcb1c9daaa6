"""Eager captures on CUDA, and what happens to them when a context or the process ends."""

import json

import pytest

from harness.runs import ON_GPU, program

pytestmark = pytest.mark.native

STREAMS = program("taps_streams")


@pytest.mark.gpu_check
@pytest.mark.parametrize("flags", [0, 1, 2], ids=["paced", "own_stream", "unpinned"])
def test_the_models_thread_never_waits_for_a_busy_device(runs, flags):
    runs.run(STREAMS, "never_blocks", flags)


@pytest.mark.gpu_check
def test_tensors_of_many_chunks_arrive_whole(runs):
    small = {"CUTAP_TAP_CHUNK": "4096", "CUTAP_TAP_IN_FLIGHT": "12288"}
    runs.run(STREAMS, "bulk", 5_000_001 if ON_GPU else 10_001, env={} if ON_GPU else small)

    assert runs.metrics().total("cutap_activation_captures_total") == 16


@pytest.mark.parametrize("scenario", ["managed_memory", "steady_state", "memory_comes_back", "two_devices"])
def test_device_resources(runs, scenario):
    runs.run(STREAMS, scenario)


@pytest.mark.gpu_check
@pytest.mark.parametrize("how", ["destroy", "reset", "release"])
def test_a_context_ends_with_captures_in_flight(runs, how):
    counts = json.loads(runs.run(STREAMS, "context_ends", how).stdout)

    assert runs.report()["activations"]["drops"] == {"device_lost": counts["dropped"]}


@pytest.mark.gpu_check
def test_a_reset_is_noticed_by_an_agent_that_was_only_imported(runs):
    runs.run(program("taps_random"), "reset_unseen", preload=False)

    assert runs.metrics().total("cutap_activation_captures_total") == 4


@pytest.mark.gpu_check
def test_a_sticky_error_loses_what_follows_it_and_is_still_the_programs_to_see(runs):
    runs.run(STREAMS, "sticky_error")

    assert runs.report()["activations"]["drops"] == {"device_error": 6}


@pytest.mark.gpu_check
def test_exit_while_other_threads_tap_and_wait(runs):
    runs.run(STREAMS, "exit_while_tapping")

    assert [process["state"] for process in runs.report()["processes"]] == ["ended"]
