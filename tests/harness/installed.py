"""What every way of installing cutap must give."""

import re
import subprocess
from pathlib import Path

from harness.runs import ROOT

VERSION = re.search(r"project\(cutap VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]


def output_of(*command, **options):
    """Runs a build tool, and fails the test with what it printed unless it succeeds."""
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def run_outside_the_checkout(runs, prefix, *command, env=None, **options):
    bare = {"LD_LIBRARY_PATH": None, "PYTHONPATH": None, **(env or {})}
    return runs.run(*command, preload=False, driver=False, env=bare, cwd=prefix, **options)


def check_command(runs, prefix):
    """PREFIX/bin/cutap finds its files inside PREFIX, and runs the demo."""

    def cutap(*arguments):
        return run_outside_the_checkout(runs, prefix, prefix / "bin/cutap", *arguments).stdout.strip()

    agent, dashboards = Path(cutap("path")), Path(cutap("path", "dashboards"))
    assert agent.name == "libcutap.so" and agent.is_relative_to(prefix)
    assert dashboards.is_relative_to(prefix)
    for name in ("compose.yml", "runbook.md", "grafana/cutap-overview.json", "prometheus/alerts.yml"):
        assert (dashboards / name).read_text() == (ROOT / "dashboards" / name).read_text()

    cutap("demo", "--seconds", 1, "--listen", "off")
    metrics = runs.metrics()
    for name in ("graph_launches", "graph_skips", "copy_bytes", "activation_captures"):
        assert metrics.total(f"cutap_{name}_total") > 0
