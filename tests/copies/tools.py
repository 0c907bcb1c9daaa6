"""What the tests of copies share."""

import json
import shutil
from pathlib import Path

from harness.runs import program

COPIES = program("copies_program")
NSYS = shutil.which("nsys") or max(
    Path("/opt/nvidia").glob("nsight-compute/*/host/target-linux-*/nsys"), default=None
)


def run(runs, scenario, level="copies", **env):
    done = runs.run(COPIES, scenario, env={"CUTAP_CUPTI": level, **env})
    assert done.stderr == ""
    return json.loads(done.stdout.splitlines()[-1])


def by_kind(rows):
    return {f"{row['direction']} {row['memory']}": row for row in rows}


def sizes(rows):
    """In the form of the program's counts."""
    return {f"{kind} {key}": row[key] for kind, row in by_kind(rows).items() for key in ("count", "bytes")}


def expected_sizes(counts):
    return {key: value for key, value in counts.items() if key.count(" ") == 2 and not key.endswith("_ns")}


def findings(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]
