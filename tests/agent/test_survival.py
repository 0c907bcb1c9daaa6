"""Whatever the program does, it does the same under the agent. CUTAP_TEST_SCALE=10 runs these for longer."""

import json
import os
import signal

import pytest

from harness.drivers import as_driver
from harness.runs import SANITIZER_RUNTIME, program

SURVIVAL = program("survival")
SCALE = int(os.environ.get("CUTAP_TEST_SCALE", "1"))


def counts(done):
    return json.loads(done.stdout.splitlines()[-1])


def request_launches(process):
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "done\n"


@pytest.mark.native
@pytest.mark.gpu_check
def test_fork_and_exec_from_busy_threads(runs):
    done = runs.run(SURVIVAL, "fork_and_exec_from_busy_threads", 10 * SCALE)

    assert runs.report()["graphs"]["launches"] == counts(done)["replays"] == 30 * SCALE
    assert len(runs.records()) == 1


@pytest.mark.gpu_check
def test_a_child_that_calls_cuda_gets_its_own_record(runs):
    runs.run(SURVIVAL, "child_calls_cuda_and_exits")

    metrics = runs.metrics()
    assert max(value for _, value in metrics.series("cutap_kernel_launches_total", mode="eager")) == 10
    assert [value for _, value in metrics.series("cutap_process_unclean_exit")] == [0, 0]


@pytest.mark.native
@pytest.mark.gpu_check
def test_a_child_does_not_keep_its_ended_parent_alive(runs):
    parent = runs.start(SURVIVAL, "leave_a_child_behind")

    assert parent.wait(60) == 0
    assert runs.metrics().total("cutap_process_up") == 0


@pytest.mark.native
@pytest.mark.gpu_check
def test_threads_that_come_and_go_are_all_counted(runs):
    done = runs.run(SURVIVAL, "threads_come_and_go", (300 if SANITIZER_RUNTIME else 3000) * SCALE)

    assert runs.report()["kernels"]["eager"] == counts(done)["eager"]


@pytest.mark.native
@pytest.mark.gpu_check
def test_exit_while_other_threads_launch(runs):
    for _ in range(3 * SCALE):
        done = runs.run(SURVIVAL, "exit_while_others_launch", check=False, timeout=30)
        assert (done.returncode, done.stderr) == (7, "")

    assert runs.metrics().total("cutap_process_unclean_exit") == 0


@pytest.mark.native
def test_the_record_can_be_deleted_under_a_live_process(runs):
    process = runs.start(SURVIVAL, "launch_on_request")
    request_launches(process)

    [record] = runs.records()
    record.unlink()
    runs.folder.rmdir()
    request_launches(process)

    assert json.loads(process.communicate()[0]) == {"eager": 10}
    assert process.returncode == 0


@pytest.mark.native
def test_the_programs_signal_handling_is_unchanged(runs):
    def dispositions(preload):
        process = runs.start(SURVIVAL, "launch_on_request", preload=preload)
        request_launches(process)
        with open(f"/proc/{process.pid}/status") as status:
            masks = [
                int(line.split()[1], 16) for line in status if line.startswith(("SigBlk", "SigIgn", "SigCgt"))
            ]
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
        # glibc takes signals 32 and 33 for itself when a first thread starts.
        return [mask & ~(3 << 31) for mask in masks]

    assert dispositions(preload=True) == dispositions(preload=False)


def test_sigkill_at_random_moments_loses_no_finished_launch(runs, tmp_path):
    env = as_driver("null_driver", tmp_path)

    killed = counts(runs.run(SURVIVAL, "kill_at_random", 1000 * SCALE, SCALE, env=env, timeout=300 * SCALE))

    assert sum(killed.values()) == 1000 * SCALE
    assert killed["killed_while_launching"] >= 750 * SCALE


def test_a_launch_allocates_nothing_and_makes_no_system_call(runs, tmp_path):
    done = runs.run(
        program("steady_state"), "allocations_and_system_calls", env=as_driver("null_driver", tmp_path)
    )

    assert counts(done) == {
        "allocations": 0,
        "system_calls": 0,
        "planted_allocations": 1,
        "planted_system_calls": 1,
    }
    report = runs.report()
    assert (report["kernels"]["eager"], report["graphs"]["launches"]) == (101_000, 10_100)


def test_memory_is_small_and_flat(runs, tmp_path):
    command = program("steady_state"), "memory", 2_000_000 * SCALE, 100_000 * SCALE
    env = as_driver("null_driver", tmp_path)

    alone, watched = (counts(runs.run(*command, env=env, preload=preload)) for preload in (False, True))

    assert watched["resident_end"] - alone["resident_end"] < 16 << 20
    assert watched["resident_end"] - watched["resident_warm"] < 512 << 10
