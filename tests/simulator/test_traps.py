"""The simulator is unkind, and fails as it is told to."""

import json
import signal

import pytest

from harness.runs import program

pytestmark = pytest.mark.native


def run(runs, scenario, check=True, **env):
    return runs.run(program("simulator_traps"), scenario, preload=False, check=check, env=env, timeout=30)


def observed(done):
    return dict(line.split(" = ") for line in done.stdout.splitlines() if " = " in line)


def test_a_missing_wait_gives_wrong_bytes(runs):
    assert observed(run(runs, "missing_waits", CUSIM_LAG_MS=0)) == {
        "read before the copy is synchronised": "0",
        "and after": "1",
        "a consumer that does not wait for its producer": "1",
        "one that waits": "3",
        "a producer that does not wait for its consumer": "4",
        "two queries": "600 0",
        "new memory is zero": "0",
    }


def test_work_ends_though_nobody_waits(runs):
    assert run(runs, "work_ends_unasked", check=False).returncode == 0


def test_the_host_cannot_read_device_memory(runs):
    unhandled = {"ASAN_OPTIONS": "handle_segv=0", "TSAN_OPTIONS": "handle_segv=0"}
    assert run(runs, "host_reads_device_memory", check=False, **unhandled).returncode == -signal.SIGSEGV


def test_it_has_several_devices_that_say_what_they_are(runs):
    assert observed(run(runs, "devices", CUSIM_DEVICES=3)) == {
        "name": "cutap simulated GPU",
        "count": "3",
        "a copy between devices": "1",
        "cuCtxSynchronize: after a kernel touched the other device": "700",
    }


@pytest.mark.parametrize(
    ("env", "results"),
    [
        ({}, "0 0 0 0"),
        ({"CUSIM_FAIL": "cuMemAlloc:2"}, "0 999 0 0"),
        ({"CUSIM_FAIL": "cuEventQuery:1,cuMemAlloc:3+:2"}, "0 0 2 2"),
        ({"CUSIM_FAIL_FROM": "simulator_traps:2:700"}, "0 0 700 0"),
        ({"CUSIM_FAIL_FROM": "libother.so:1+"}, "0 0 0 0"),
    ],
)
def test_any_call_can_be_made_to_fail(runs, tmp_path, env, results):
    done = run(runs, "allocations", CUSIM_CALLS_FILE=tmp_path / "calls.json", **env)

    assert observed(done)["results"] == results
    counts = json.loads((tmp_path / "calls.json").read_text())
    assert counts["calls"]["cuMemAlloc"] == 4
    assert sum(counts["failed"].values()) == 4 - results.split().count("0")


@pytest.mark.parametrize("env", [{"CUSIM_FAIL": "cuMemAlloc"}, {"CUSIM_DEVICES": "two"}])
def test_a_bad_variable_is_named(runs, env):
    done = run(runs, "allocations", check=False, **env)

    [(name, value)] = env.items()
    assert done.returncode == 2
    assert f"{name}={value} is not valid" in done.stderr


@pytest.mark.parametrize(
    ("env", "counts"),
    [
        ({}, {"timed": 60}),
        ({"CUSIM_CUPTI_VERSION": 18}, {"timed": 60}),
        ({"CUSIM_CUPTI_DROP_EVERY": 10}, {"timed": 54, "dropped": 6}),
        ({"CUSIM_CUPTI_ZERO_EVERY": 10}, {"timed": 54, "zero": 6}),
        ({"CUSIM_CUPTI_REVERSE_EVERY": 4}, {"timed": 45, "reversed": 15}),
    ],
)
def test_cupti_shuffles_drops_and_spoils_records(runs, env, counts):
    seen = json.loads(run(runs, "cupti_faults", **env).stdout)
    assert seen == {"subscribe": 0, "dropped": 0, "order": "shuffled", **counts}


def test_another_tool_can_hold_cupti(runs):
    assert json.loads(run(runs, "cupti_faults", CUSIM_CUPTI_HELD=1).stdout) == {"subscribe": 39, "dropped": 0}
