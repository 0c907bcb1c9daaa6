"""PyTorch's decode loop on a GPU."""

import pytest

from harness.runs import ROOT


@pytest.mark.gpu_bench
def test_decode_loop(runs, measure):
    done = runs.python(ROOT / "bench/health_decode.py", check=False)
    for line in done.stdout.splitlines():
        value, unit, name, target = line.split("\t")
        measure(name, float(value), unit, target)
    assert done.returncode == 0, done.stderr
