"""A real Prometheus server on loopback, and promtool, for tests that check what users will query."""

import json
import re
import shutil
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import NamedTuple

import pytest

# Where scripts/setup unpacks the distribution's package when it is not installed.
UNPACKED = Path(__file__).resolve().parents[2] / ".tools/prometheus/usr/bin"
DEADLINE_SECONDS = 90


class Series(NamedTuple):
    labels: dict[str, str]
    value: float


class QueryError(Exception):
    """Prometheus refused an expression, or failed to evaluate it."""


def _program(name):
    path = shutil.which(name) or shutil.which(name, path=UNPACKED)
    if not path:
        pytest.skip(f"{name} is not installed; scripts/test installs it")
    return path


def promtool(*arguments, stdin=None, cwd=None):
    """Runs promtool, fails the test with its output unless it exits 0, and returns that output."""
    command = [_program("promtool"), *map(str, arguments)]
    result = subprocess.run(command, input=stdin, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def check_metrics(scrape):
    """Fails the test unless promtool has no complaint about a scrape's text."""
    assert promtool("check", "metrics", stdin=scrape) == ""


class Prometheus:
    """Scrapes `targets` (each "127.0.0.1:PORT") four times a second for the length of a `with` block."""

    def __init__(self, folder, targets, rule_files=(), flags=()):
        self._folder = Path(folder) / "prometheus"
        self._log = self._folder / "log"
        self._config = {
            "global": {"scrape_interval": "250ms", "evaluation_interval": "1s"},
            "rule_files": [str(path) for path in rule_files],
            "scrape_configs": [{"job_name": "cutap", "static_configs": [{"targets": list(targets)}]}],
        }
        self._flags = flags
        self._http = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def __enter__(self):
        self._folder.mkdir(parents=True)
        (self._folder / "prometheus.yml").write_text(json.dumps(self._config))
        command = [
            _program("prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
            *self._flags,
        ]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        try:
            self.address = self._until(self._address_once_ready, "Prometheus to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def query(self, expression):
        """The series of an instant query, now."""
        body = urllib.parse.urlencode({"query": expression}).encode()
        try:
            with self._http.open(f"http://{self.address}/api/v1/query", body, DEADLINE_SECONDS) as reply:
                data = json.load(reply)["data"]
        except urllib.error.HTTPError as error:
            raise QueryError(f"{expression}: {error.read().decode()}") from None
        if data["resultType"] == "scalar":
            return [Series({}, float(data["result"][1]))]
        return [Series(row["metric"], float(row["value"][1])) for row in data["result"]]

    def get(self, path):
        """The body of one of the server's pages."""
        with self._http.open(f"http://{self.address}{path}", timeout=DEADLINE_SECONDS) as reply:
            return reply.read().decode()

    def value(self, expression):
        """The value of a query that must give exactly one series."""
        series = self.query(expression)
        assert len(series) == 1, f"{expression} gave {series}"
        return series[0].value

    def wait_for(self, expression):
        """The series of a query once it has any. Put the condition in it: `sum(x) == 70`."""
        return self._until(lambda: self.query(expression), expression)

    def _address_once_ready(self):
        log = self._log.read_text()
        listening = re.search(r'msg="Listening on".*address=(127\.0\.0\.1:\d+)', log)
        return listening[1] if listening and "Server is ready" in log else None

    def _until(self, attempt, what):
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not (result := attempt()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"gave up waiting for {what}\n{self._log.read_text()[-2000:]}")
            time.sleep(0.2)
        return result
