"""The wheel's `cutap` command: replaces this process with the native one."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    package = Path(__file__).resolve().parent
    command = package / "bin/cutap"
    if not command.exists():
        command = package.parents[1] / "build/bin/cutap"  # A checkout.
    # `cutap run` hands its signal dispositions and environment to the user's program, so undo what Python
    # did to them: it ignores these two signals, and sets LC_CTYPE in the C locale.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    entries = (entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
    os.execve(command, ["cutap", *sys.argv[1:]], {name: value for name, _, value in entries if name})


if __name__ == "__main__":
    main()
