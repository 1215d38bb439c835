"""A network namespace, and the processes, sockets and threads that live in it."""

import ctypes
import os
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .support import PATIENCE, wait_for

CLONE_NEWNET = 0x40000000


def setns(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "setns")


class Process:
    """A background process whose stdout and stderr go to one file."""

    def __init__(self, command: list[str], directory: Path) -> None:
        descriptor, self.log = tempfile.mkstemp(".log", dir=directory)
        # In its own session, Ctrl-C does not reach it before the lab has finished with it.
        # It still ends with the thread that started it, should that be killed.
        self.popen = subprocess.Popen(["setpriv", "--pdeathsig", "TERM", *command],
                                      stdin=subprocess.DEVNULL, stdout=descriptor,
                                      stderr=descriptor, start_new_session=True)
        os.close(descriptor)

    def output(self) -> str:
        return Path(self.log).read_text(errors="replace")

    def wait_for_output(self, text: str) -> None:
        wait_for(lambda: text in self.output() or self.popen.poll() is not None, repr(text),
                 3 * PATIENCE)
        assert text in self.output(), f"{self.popen.args!r} ended early:\n{self.output()}"

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Returns the exit status. Does nothing to a process that has ended."""
        self.popen.send_signal(how)
        try:
            return self.popen.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.popen.kill()
            return self.popen.wait()


class Namespace:
    """Whatever is started through it ends when `cleanup` closes, and then the namespace goes."""

    def __init__(self, name: str, directory: Path, cleanup: ExitStack) -> None:
        self.name = name
        self.netns = f"{directory.name}-{name}"
        self.directory = directory / name
        self.directory.mkdir()
        self.cleanup = cleanup
        subprocess.check_call(["ip", "netns", "add", self.netns])
        cleanup.callback(subprocess.check_call, ["ip", "netns", "delete", self.netns])
        self.configure("link set lo up")

    def command(self, *words: object) -> list[str]:
        return ["ip", "netns", "exec", self.netns, *map(str, words)]

    def attempt(self, *words: object, stdin: bytes = b"",
                timeout: float = 3 * PATIENCE) -> subprocess.CompletedProcess[bytes]:
        """Runs a command that may fail."""
        return subprocess.run(self.command(*words), input=stdin, capture_output=True,
                              timeout=timeout)

    def run(self, *words: object, stdin: str = "", timeout: float = 3 * PATIENCE) -> str:
        """Runs a command that must succeed, and returns its stdout."""
        done = self.attempt(*words, stdin=stdin.encode(), timeout=timeout)
        assert done.returncode == 0, f"{words}: {(done.stdout + done.stderr).decode()}"
        return done.stdout.decode()

    def spawn(self, *words: object) -> Process:
        process = Process(self.command(*words), self.directory)
        self.cleanup.callback(process.stop)
        return process

    def configure(self, *lines: str) -> None:
        """Each line is the arguments of one `ip` command."""
        subprocess.run(["ip", "-n", self.netns, "-batch", "-"], input="\n".join(lines) + "\n",
                       text=True, check=True)

    def nft(self, rules: str) -> None:
        self.run("nft", "-f", "-", stdin=rules)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Moves the calling thread into the namespace for a while."""
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.netns}") as there:
            setns(there.fileno())
            try:
                yield
            finally:
                setns(home.fileno())

    def sysctl(self, settings: dict[str, object]) -> None:
        """Keys lie under `net.`, as in `ipv4.tcp_sack`."""
        with self.entered():
            for key, value in settings.items():
                Path("/proc/sys/net", *key.split(".")).write_text(str(value))

    def counter(self, name: str) -> int:
        """One of the kernel's counters, by the name that nstat gives it."""
        return int(self.run("nstat", "-asz", name).split(name)[1].split()[0])

    def open_socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        with self.entered():
            opened = self.cleanup.enter_context(socket.socket(family, kind, protocol))
        opened.settimeout(PATIENCE)
        return opened

    def bound(self, kind: int, address: str, port: int = 0, protocol: int = 0) -> socket.socket:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        opened = self.open_socket(family, kind, protocol)
        if kind == socket.SOCK_STREAM:
            opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        opened.bind((address, port))
        return opened

    def wait_for_listener(self, port: int) -> None:
        wait_for(lambda: self.run("ss", "-Hltn", f"sport = {port}"), f"a listener on port {port}")

    def repeat(self, step: Callable[[], object]) -> Callable[[], None]:
        """Calls `step`, which must return often, in a thread. The result stops that early."""
        stopping = threading.Event()

        def loop() -> None:
            while not stopping.is_set():
                step()

        def stop() -> None:
            stopping.set()
            thread.join()

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        self.cleanup.callback(stop)
        return stop
