"""How long `cutap serve` takes to answer, by the number of live processes and with leftover records.

Each live process is a locked copy of a real record, with an identity of its own: the demo's, or with --record
one of yours. The baseline is the same reply from a server that has it ready.
"""

import argparse
import fcntl
import gzip
import http.client
import os
import resource
import socket
import statistics
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

COMMAND = Path(os.environ.get("CUTAP_TEST_COMMAND", Path(__file__).resolve().parents[1] / "build/bin/cutap"))
PAGE = 4096


def demo_record() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        demo = [str(COMMAND), "demo", "--simulate", "--seconds", "2", "--listen", "off", "--dir", folder]
        subprocess.run(demo, check=True, capture_output=True)
        return next(Path(folder).glob("*.cutap")).read_bytes()


def write_copy(record: bytes, path: Path, instance: int, last_seen_ns: int) -> None:
    """Leaves pages of zeros as holes, so that thousands of copies fit."""
    header = bytearray(record[:PAGE])
    struct.pack_into("<Q", header, 24, instance)
    struct.pack_into("<qq", header, 40, last_seen_ns, 0)
    with path.open("wb", buffering=0) as file:
        file.write(header)
        for at in range(PAGE, len(record), PAGE):
            if record[at : at + PAGE] != bytes(PAGE):
                os.pwrite(file.fileno(), record[at : at + PAGE], at)
        file.truncate(len(record))


@contextmanager
def live_processes(record: bytes, folder: Path, count: int) -> Iterator[None]:
    with ExitStack() as stack:
        for instance in range(count):
            path = folder / f"live-{instance}.cutap"
            write_copy(record, path, instance, time.time_ns())
            stack.callback(path.unlink)
            fcntl.flock(stack.enter_context(path.open("rb")), fcntl.LOCK_EX)
        yield


@contextmanager
def served(folder: Path) -> Iterator[int]:
    command = [str(COMMAND), "serve", "--listen", "0", "--dir", str(folder)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            yield int(server.stderr.readline().rsplit(":", 1)[1].removesuffix("/metrics\n"))
        finally:
            server.kill()


def fetch(port: int, encoding: str = "identity") -> tuple[float, bytes]:
    start = time.perf_counter()
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/metrics", headers={"Accept-Encoding": encoding})
    body = connection.getresponse().read()
    connection.close()
    return (time.perf_counter() - start) * 1e3, body


def median_ms(port: int, encoding: str = "identity") -> float:
    return statistics.median(fetch(port, encoding)[0] for _ in range(11))


def ready_made_ms(body: bytes) -> float:
    reply = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)

    def answer(listener: socket.socket) -> None:
        while True:
            with listener.accept()[0] as connection:
                connection.recv(PAGE)
                connection.sendall(reply)

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=answer, args=[listener], daemon=True).start()
    return median_ms(listener.getsockname()[1])


def by_processes(record: bytes, folder: Path) -> None:
    print("processes  series  ready-made ms  scrape ms  gzipped ms  gzipped ms per process")
    for count in (64, 160, 320, 640):
        with live_processes(record, folder, count), served(folder) as port:
            body = gzip.decompress(fetch(port, "gzip")[1])
            plain, zipped = median_ms(port), median_ms(port, "gzip")
        series = body.count(b"\ncutap_")
        print(
            f"{count:9}{series:8}{ready_made_ms(body):15.1f}{plain:11.1f}{zipped:12.1f}{zipped / count:24.3f}"
        )
    each = series // count
    print("Limit: 50 ms for 64 processes. Prometheus asks for gzip.")
    total = each * 10_000
    print(f"{each} series a process. At 10,000 GPUs: {total:,} series, {total // 15:,} samples/s at 15 s.")


def with_leftovers(record: bytes, folder: Path) -> None:
    def leave_records() -> None:
        an_hour_ago = time.time_ns() - 3600 * 10**9
        for instance in range(1000, 11_000):
            path = folder / f"left-{instance}.cutap"
            write_copy(record[:PAGE], path, instance, an_hour_ago)
            os.truncate(path, len(record))

    with live_processes(record, folder, 64):
        with served(folder) as port:
            print(f"\n64 processes alone: {median_ms(port):.1f} ms")
            leave_records()
            first, _ = fetch(port)
            print(f"10,000 leftover records appear: {first:.1f} ms once, then {median_ms(port):.1f} ms")
        with served(folder) as port:
            start = time.perf_counter()
            during = [fetch(port)[0]]
            while len(os.listdir(folder)) > 64 + 256:
                assert time.perf_counter() - start < 60, "the leftover records were not pruned"
                during.append(fetch(port)[0])
            seconds = time.perf_counter() - start
            print(f"While a new server prunes them, in {seconds:.2f} s: at worst {max(during):.1f} ms")
            print(f"Afterwards: {median_ms(port):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=Path)
    chosen = parser.parse_args().record
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with tempfile.TemporaryDirectory() as folder:
        record = chosen.read_bytes() if chosen else demo_record()
        by_processes(record, Path(folder))
        with_leftovers(record, Path(folder))


if __name__ == "__main__":
    main()
