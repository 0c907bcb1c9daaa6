"""The Python package on its own."""

import pytest

pytestmark = pytest.mark.gpu_check

CASE_FILES = ["no_torch"]


@pytest.fixture(scope="module")
def results(run_cases):
    return run_cases("cuda:0")


def test_without_torch(results, case):
    assert results.get(case) == "passed", results.get(case, results["stderr"])


def test_importing_the_package_loads_nothing(runs):
    check = "import cutap, sys; print('torch' in sys.modules, 'libcutap' in open('/proc/self/maps').read())"

    assert runs.python("-c", check, preload=False).stdout == "False False\n"
    assert runs.records() == []
