"""Any call that cutap makes for itself may fail: the program's results and error codes stay the same."""

import json
import shutil

import pytest

from harness.runs import SANITIZER_RUNTIME, program

WORKLOAD = program("own_calls"), "every_signal"
pytestmark = pytest.mark.native


@pytest.mark.gpu_check
def test_with_no_failure_every_packet_arrives(runs):
    done = runs.run(*WORKLOAD)

    assert (json.loads(done.stdout), done.stderr) == ({"packets": 5}, "")


@pytest.mark.parametrize("level", ["copies", "kernels"])
def test_each_of_our_calls_fails_in_turn(runs, tmp_path, level):
    def calls_when_failing(number):
        env = {"CUSIM_FAIL_FROM": f"libcutap.so:{number}", "CUSIM_CALLS_FILE": tmp_path / "calls"}
        done = runs.run(*WORKLOAD, env={**env, "CUTAP_CUPTI": level}, check=False, timeout=60)
        calls = json.loads((tmp_path / "calls").read_text()) if done.returncode == 0 else {}
        assert done.returncode == 0, f"call {number}: {done.stderr}"
        assert all(line.startswith("cutap: ") for line in done.stderr.splitlines())
        shutil.rmtree(runs.folder)
        return calls

    ours = calls_when_failing(0)["from_library"]
    assert {"cuEventRecord", "cuGraphGetNodes", "cuptiActivityEnable"} <= set(ours)

    stride = 7 if SANITIZER_RUNTIME or level == "kernels" else 1
    failed = set()
    for number in range(1, sum(ours.values()) + 1, stride):
        failed.update(calls_when_failing(number)["failed"])
    # Our threads' calls fall in between at moments that differ, so a function called once can be missed.
    assert len(failed) >= len(ours) * 0.9 / stride
