"""The benchmarks that need a GPU."""

import pytest

from harness.runs import BUILD, ROOT

pytestmark = pytest.mark.gpu_bench


def report(done, measure):
    for line in done.stdout.splitlines():
        value, unit, name, target = line.split("\t")
        measure(name, float(value), unit, target)
    assert done.returncode == 0, done.stderr


def test_statistics_kernel(runs, measure):
    report(runs.run(BUILD / "bench/health_kernel", "--tune", preload=False, check=False, timeout=30), measure)


def test_decode_loop(runs, measure):
    report(runs.python(ROOT / "bench/health_decode.py", check=False, timeout=60), measure)
