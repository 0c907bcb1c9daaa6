import pytest

from harness.runs import BUILD

pytestmark = pytest.mark.native


@pytest.mark.parametrize(
    ("example", "output"),
    [
        ("examples/buffer_replays", "step 0: 10\nstep 1: 20\nstep 2: 30\n"),
        ("examples/tap_health", "layers.2 at step 4: nan\nthe RMS of layers.1 is 1\n"),
    ],
    ids=["c", "c++"],
)
def test_the_example_prints_what_it_captured(runs, example, output):
    assert runs.run(BUILD / example).stdout == output
