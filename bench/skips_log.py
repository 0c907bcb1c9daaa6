"""Times `cutap report --log` on a large log of mostly unrelated lines, beside grep and a Python loop."""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = Path(__file__).resolve().parents[1] / "build/bin/cutap"
SKIP = (
    "[rank{rank}]:skipping cudagraphs due to mutated inputs (1 instances). Found from : \n"
    '[rank{rank}]:   File "/srv/app/model.py", line 33, in forward\n'
    "[rank{rank}]:    cache.add_(x)\n"
)
PYTHON_LOOP = "import sys; print(sum(b'skipping cudagraph' in line for line in open(sys.argv[1], 'rb')))"


def unrelated_line(choose: random.Random) -> str:
    rank, step, loss = choose.randrange(8), choose.randrange(10**6), choose.random()
    return choose.choice(
        [
            f"[rank{rank}]:2026-01-01 10:00:00,123 INFO trainer: step {step} loss {loss:.5f} lr 3e-4\n",
            f"\x1b[36m(Worker pid=41{rank})\x1b[0m INFO request cmpl-{step:x} finished, finish_reason=stop\n",
            f"\r {step % 100}%|█████     | {step}/1000000 [10:01<10:01, 9.79it/s, loss={loss:.3f}]",
            f"[rank{rank}]:I0101 10:00:01.651000 100{rank} torch/_dynamo/guards.py:176] [7/0] recompiling\n",
            f"[rank{rank}]:Traceback (most recent call last):\n"
            f'[rank{rank}]:  File "/srv/app/data.py", line {step % 900}, in load\n',
        ]
    )


def write_log(path: Path, megabytes: int) -> int:
    """Returns how many skips it holds: about ten in each megabyte."""
    choose = random.Random(1)
    block = b""
    for skip in range(10):
        block += (
            "".join(unrelated_line(choose) for _ in range(1100)) + "\n" + SKIP.format(rank=skip % 8)
        ).encode()
    blocks = -(-megabytes * 10**6 // len(block))
    with path.open("wb") as log:
        for _ in range(blocks):
            log.write(block)
    return 10 * blocks


def timed(name: str, command: list[str], size: int) -> bytes:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    rate = size / 1e6 / (time.perf_counter() - start)
    # The kernel's peak starts from this script's own size, so it is an upper bound.
    print(f"{name:<30}{rate:8.0f} MB/s   at most {usage.ru_maxrss / 1000:.0f} MB of memory")
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--command", default=os.environ.get("CUTAP_TEST_COMMAND", str(COMMAND)))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "train.log"
        planted = write_log(log, options.megabytes)
        size = log.stat().st_size
        print(f"{size / 1e6:.0f} MB in the page cache, {planted} skips (target: 200 MB/s, 100 MB)")
        report = timed("cutap report --log", [options.command, "report", "--json", "--log", str(log)], size)
        timed("grep -c (counts only)", ["grep", "-acF", "skipping cudagraph", str(log)], size)
        timed("Python loop (counts only)", [sys.executable, "-c", PYTHON_LOOP, str(log)], size)
    found = [(skip["count"], skip["line"]) for skip in json.loads(report)["skips"]]
    if found != [(planted, 33)]:
        sys.exit(f"expected {planted} skips at line 33, but the report has {found}")


if __name__ == "__main__":
    main()
