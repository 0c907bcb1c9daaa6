"""`cutap report --kineto` beside Python's json.load alone, on each trace and on one ten times its size.

usage: kineto.py [TRACE...]    by default those in $CUTAP_TEST_DATA/traces, or else a made-up one
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = os.environ.get("CUTAP_TEST_COMMAND", str(Path(__file__).resolve().parents[1] / "build/bin/cutap"))
LOAD = """
import gzip, json, sys, time
start = time.perf_counter()
with (gzip.open if sys.argv[1].endswith(".gz") else open)(sys.argv[1], "rb") as file:
    trace = json.load(file)
print(time.perf_counter() - start)
"""


def made_up_trace() -> bytes:
    events = []
    for step in range(20_000):
        timed = {"ph": "X", "pid": 0, "tid": 7, "ts": 1e9 + step * 20.125, "dur": 6.5}
        args = {"correlation": step + 1, "device": 0, "stream": 7}
        events.append(
            {**timed, "cat": "cpu_op", "name": "aten::mm", "args": {"Input Dims": [[8, 64], [64, 64]]}}
        )
        events.append({**timed, "cat": "cuda_runtime", "name": "cudaLaunchKernel", "args": args})
        events.append({**timed, "cat": "kernel", "name": "gemm", "args": {**args, "grid": [64, 1, 1]}})
        if step % 10 == 0:
            name = "Memcpy HtoD (Pinned -> Device)"
            events.append({**timed, "cat": "gpu_memcpy", "name": name, "args": {**args, "bytes": 4096}})
    return json.dumps({"traceEvents": events}, indent=1).encode()


def write(source: str, folder: Path) -> None:
    """The trace as text and packed, and ten of it in a row, each later than the last."""
    text = Path(source).read_bytes() if source else made_up_trace()
    text = gzip.decompress(text) if source.endswith(".gz") else text
    (folder / "1x.json").write_bytes(text)
    (folder / "1x.json.gz").write_bytes(gzip.compress(text, 6))
    events = json.loads(text)["traceEvents"]
    for name, repeats in (("compact-1x.json", 1), ("compact-10x.json", 10)):
        parts = []
        for _ in range(repeats):
            for event in events:
                event["ts"] = event.get("ts", 0) + 100_000_000
                if "correlation" in event.get("args", {}):
                    event["args"]["correlation"] += 100_000_000
            parts.append(json.dumps(events)[1:-1])
        (folder / name).write_text('{"traceEvents": [' + ",".join(parts) + "]}")


def best_of(repeats: int, *command: str | Path) -> tuple[float, float]:
    """Seconds and peak megabytes. Python's time is json.load's alone, and cutap's the whole command's."""
    results = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        seconds = float(output) if command[0] == sys.executable else time.perf_counter() - start
        results.append((seconds, usage.ru_maxrss / 1e3))
    return min(results)


def compare(source: str, folder: Path) -> None:
    # In another process, since a child's peak memory starts from its parent's.
    subprocess.run([sys.executable, __file__, "--write", source, folder], check=True)
    print(f"{Path(source).name or 'a made-up trace'} (target: 3x as fast, in less memory)")
    ours = {}
    for name in ("1x.json", "1x.json.gz", "compact-1x.json", "compact-10x.json"):
        path = folder / name
        ours[name], our_mb = best_of(5, COMMAND, "report", "--json", "--kineto", path)
        theirs, their_mb = best_of(1 if "10x" in name else 3, sys.executable, "-c", LOAD, path)
        print(
            f"  {name:17}{path.stat().st_size / 1e6:6.1f} MB:"
            f" cutap {ours[name] * 1e3:5.0f} ms, {our_mb:4.0f} MB;"
            f" json.load {theirs * 1e3:5.0f} ms, {their_mb:4.0f} MB; {theirs / ours[name]:.1f}x as fast"
        )
    print(
        f"  ten times the size takes {ours['compact-10x.json'] / ours['compact-1x.json']:.1f} times as long"
    )


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--write"]:
        write(arguments[1], Path(arguments[2]))
        return
    real = sorted(Path(os.environ.get("CUTAP_TEST_DATA", "/nonexistent")).glob("traces/*.json.gz"))
    for source in arguments or [str(path) for path in real] or [""]:
        with tempfile.TemporaryDirectory() as folder:
            compare(source, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
