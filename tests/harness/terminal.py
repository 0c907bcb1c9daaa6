"""A real terminal for a test: tmux, with a server of its own."""

import shlex
import shutil
import subprocess

import pytest

from harness.command import wait_until


class Terminal:
    """A shell in a window of 80 by 24, for the length of a `with` block."""

    def __init__(self, folder, environment):
        if not shutil.which("tmux"):
            pytest.skip("tmux is not installed; scripts/test installs it")
        self._folder = folder
        self._environment = {name: value for name, value in environment.items() if name != "NO_COLOR"}

    def __enter__(self):
        self._tmux(
            "new-session", "-d", "-x", 80, "-y", 24, "env", "PS1=$ ", "bash", "--norc", "+o", "history"
        )
        self.wait_for("$")
        return self

    def __exit__(self, *_):
        self._tmux("kill-server")

    def enter(self, *command):
        self._tmux("send-keys", "-l", shlex.join(map(str, command)) + "\n")

    def press(self, key):
        self._tmux("send-keys", key)

    def resize(self, columns, rows):
        self._tmux("resize-window", "-x", columns, "-y", rows)

    def screen(self, *, colour=False):
        return self._tmux("capture-pane", "-p", *(["-e"] if colour else []))

    def wait_for(self, wanted):
        """The screen, once it has that text or passes that check."""

        def look():
            screen = self.screen()
            return screen if (wanted(screen) if callable(wanted) else wanted in screen) else None

        try:
            return wait_until(look, wanted)
        finally:
            print(self.screen())

    def _tmux(self, *arguments):
        # A relative name, since a socket's path must be short.
        command = ["tmux", "-u", "-f", "/dev/null", "-S", "tmux", *map(str, arguments)]
        return subprocess.check_output(
            command, cwd=self._folder, env=self._environment, text=True, timeout=60
        )
