"""weirctl commands that stream."""

import json
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .daemon import Weir
from .namespace import Namespace
from .support import PATIENCE, Json, program, wait_for


class Watch:
    """Returns once weir is watching. Ends with the namespace at the latest."""

    def __init__(self, namespace: Namespace, weir: Weir, *words: object) -> None:
        self.process = namespace.spawn(program("weirctl"), "-s", weir.socket, *words)
        self.process.wait_for_output("weirctl: ")

    def lines(self) -> list[str]:
        """The whole lines after the greeting."""
        return self.process.output().split("\n")[1:-1]

    def events(self) -> list[Json]:
        """For a command with --json."""
        return [json.loads(line) for line in self.lines()]

    def wait(self, count: int) -> list[Json]:
        wait_for(lambda: len(self.lines()) >= count, f"{count} events")
        return self.events()

    def finish(self) -> "Watch":
        """Waits for the command to end by itself."""
        assert self.process.popen.wait(PATIENCE) == 0, self.process.output()
        return self

    def stop(self) -> "Watch":
        assert self.process.stop(signal.SIGINT) == 0, self.process.output()
        return self


@contextmanager
def top(weir: Weir, directory: Path) -> Iterator[Callable[..., subprocess.CompletedProcess[str]]]:
    """Runs `weirctl top` on a terminal of 80 by 24, and gives what runs tmux's commands on that."""
    def tmux(*words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["tmux", "-u", "-f", "/dev/null", "-S", directory / "tmux", *words],
                              capture_output=True, text=True)

    tmux("new-session", "-d", "-x", "80", "-y", "24", "env", "LC_ALL=C.UTF-8", program("weirctl"),
         "-s", str(weir.socket), "top")
    try:
        yield tmux
    finally:
        tmux("kill-server")
