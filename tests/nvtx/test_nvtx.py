"""What an NVTX tool sees of a program under cutap."""

import shutil
import sqlite3
from collections import Counter

import pytest

from harness.runs import AGENT, ROOT, program

PROGRAM = program("nvtx_program")
TOOL = {"NVTX_INJECTION64_PATH": program("libnvtx_tool.so")}
NSYS = shutil.which("nsys") or shutil.which(ROOT / ".tools/bin/nsys")
TAP = 'layers.0."ü"'
MIB = 1 << 20


def tool_calls(done):
    return [tuple(line.split("\t")[1:]) for line in done.stdout.splitlines() if line.startswith("NVTX\t")]


@pytest.fixture(scope="module")
def nsight(module_runs, tmp_path_factory):
    if NSYS is None:
        pytest.skip("needs Nsight Systems: `scripts/setup nsys` installs it")
    report = tmp_path_factory.mktemp("nsight") / "report"
    options = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none", "--export", "sqlite", "-o", report]
    module_runs.run(
        NSYS, "profile", *options, "env", f"LD_PRELOAD={AGENT}", PROGRAM, "everything", preload=False
    )
    database = sqlite3.connect(report.with_suffix(".sqlite"))
    yield database
    database.close()


def test_nsight_systems_shows_ranges_and_marks(nsight):
    create_domain, name_category, mark, push_pop, start_end = 75, 33, 34, 59, 60
    # Joining on textId keeps only registered strings.
    rows = nsight.execute(f"""
        SELECT domain.text, event.eventType, category.text, string.value, event.color, event.end - event.start
        FROM NVTX_EVENTS event
        JOIN StringIds string ON string.id = event.textId
        JOIN NVTX_EVENTS domain ON domain.eventType = {create_domain} AND domain.domainId = event.domainId
        JOIN NVTX_EVENTS category
            ON category.eventType = {name_category} AND category.category = event.category
    """).fetchall()

    assert Counter(row[:4] for row in rows) == {
        ("cutap", start_end, "capture", "capture"): 3,
        ("cutap", push_pop, "instantiate", "cuGraphInstantiateWithFlags"): 1,
        ("cutap", push_pop, "replay", "cuGraphLaunch"): 5,
        ("cutap", push_pop, "copy", "cuMemcpyDtoHAsync"): 3,
        ("cutap", push_pop, "tap", TAP): 2,
        ("cutap", mark, "skip", "skip: cpu_op"): 1,
        ("cutap", mark, "failure", "stream_sync: cuStreamSynchronize"): 1,
    }
    assert len({row[4] for row in rows}) == len({(row[2], row[4]) for row in rows}) == 7
    assert all(row[5] > 0 for row in rows if row[1] != mark)


def test_nsight_systems_shows_counters_that_agree_with_the_report(nsight, module_runs):
    peak = dict(
        nsight.execute("""
            SELECT value, MAX(doubleVal) FROM GENERIC_EVENTS JOIN GENERIC_EVENT_DATA USING (genericEventId)
            JOIN GENERIC_EVENT_TYPES USING (typeId) JOIN StringIds ON id = nameId GROUP BY value
        """)
    )
    # The simulator takes the same time over each copy of one size.
    metrics, labels = module_runs.metrics(), {"direction": "d2h", "origin": "app"}
    seconds = metrics.total("cutap_copy_duration_seconds_sum", **labels) / 3

    assert peak["d2h copy duration"] == pytest.approx(seconds * 1e6)
    assert peak["d2h copy bandwidth"] == pytest.approx(MIB / seconds / 1e9)
    assert peak["cutap's d2h copy bandwidth"] > 0
    assert peak["activation pool bytes"] == 2 * MIB
    assert "h2d copy bandwidth" not in peak


@pytest.mark.native
@pytest.mark.gpu_check
def test_every_range_ends_and_overlapping_captures_keep_their_own(runs):
    calls = tool_calls(runs.run(PROGRAM, "everything", env=TOOL))

    assert [call for call, _ in calls if call in ("push", "pop")] == ["push", "pop"] * 11
    captures = [" ".join(call) for call in calls if call[0] in ("start", "end")]
    assert captures == ["start 1", "end 1", "start 2", "start 3", "end 2", "end 3"]


@pytest.mark.native
def test_each_name_is_registered_once_and_never_mixed_up(runs):
    calls = tool_calls(runs.run(PROGRAM, "many_names", 300, env=TOOL))

    names = [str(number) for number in range(300)]
    assert Counter(text for call, text in calls if call == "push") == dict.fromkeys(names, 4)
    assert sorted(text for call, text in calls if call == "register") == sorted(names)


@pytest.mark.native
@pytest.mark.parametrize(
    "tool",
    [program("libnvtx_tool.so"), "/no/such/tool.so", "libm.so.6"],
    ids=["partial", "missing", "no tool"],
)
def test_a_missing_or_partial_tool_changes_nothing(runs, tool):
    for scenario in ("no_pending_dlerror", "everything"):
        assert runs.run(PROGRAM, scenario, env={"NVTX_INJECTION64_PATH": tool}).stderr == ""
