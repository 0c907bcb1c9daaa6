"""What the agent costs on a driver that does nothing: time per call, start-up and memory."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

BUILD = Path(__file__).resolve().parents[1] / "build"
PRELOAD = {"LD_PRELOAD": str(BUILD / "lib/libcutap.so")}


def start_up_ms(env: dict[str, str]) -> float:
    start = time.perf_counter()
    os.waitpid(os.posix_spawn("/bin/true", ["true"], env), 0)
    return (time.perf_counter() - start) * 1e3


def resident_mb(env: dict[str, str]) -> tuple[float, float]:
    command = [str(BUILD / "tests/steady_state"), "memory", "100000000", "1000000"]
    counts = json.loads(subprocess.check_output(command, env=env))
    return counts["resident_warm"] / 1e6, counts["resident_end"] / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        Path(folder, "libcuda.so.1").symlink_to(BUILD / "tests/libnull_driver.so")
        env = {"LD_LIBRARY_PATH": f"{folder}:{BUILD}/lib", "CUTAP_DIR": folder, "CUTAP_CUPTI": "off"}
        subprocess.run([BUILD / "bench/hooks"], env=env, check=True)

        pairs = [(start_up_ms({}), start_up_ms(PRELOAD)) for _ in range(1000)]
        alone, preloaded = (statistics.median(times) for times in zip(*pairs, strict=True))
        print(f"Starting /bin/true: {alone:.2f} ms alone, {preloaded:.2f} ms preloaded (limit: 1 ms more)")

        print("Resident MB after a tenth, and after all, of 100 million launches and a million graphs:")
        for name, variables in (("alone", env), ("preloaded", env | PRELOAD)):
            print("  {}: {:.2f}, {:.2f}".format(name, *resident_mb(variables)))


if __name__ == "__main__":
    main()
