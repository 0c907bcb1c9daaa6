"""Compares a report's skips with the `# name` comments that mark lines of a test program."""

import re
from collections import Counter
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"


def places(report, program):
    """Counts by (kind, reason, the mark on the line that the skip points at)."""
    lines = program.read_text().split("\n")
    found = Counter()
    for skip in report["skips"]:
        place = f"{skip['file']}:{skip['line']}"
        if skip["file"] == str(program) and (mark := re.search(r"  # (\w+)$", lines[skip["line"] - 1])):
            place = mark[1]
        found[skip["kind"], skip["reason"], place] += skip["count"]
    return dict(found)


def skips_with(report, **fields):
    return [skip for skip in report["skips"] if fields.items() <= skip.items()]


def without_times(stderr):
    """Drops the time and the process id from PyTorch's log prefix."""
    return re.sub(r"^(\w)\d{4} [\d:.]+ +\d+ ", r"\1 ", stderr, flags=re.MULTILINE)
