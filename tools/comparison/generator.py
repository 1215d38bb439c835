"""Drives tools/generator, which checks every packet that comes back."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab import Namespace, program

from .machine import generator_cpu
from .model import Failure


@dataclass(frozen=True)
class Timing:
    packets: int
    seconds: float
    cycles: int
    send_cycles: int
    idle_cycles: int


def last_words(log: str) -> str:
    return "; ".join(log.strip().splitlines()[-3:]) or "it said nothing"


class Generator:
    def __init__(self, process: "subprocess.Popen[str]", log: Path, flows: int) -> None:
        self.process, self.log, self.flows = process, log, flows

    def order(self, command: str, count: int) -> Timing:
        assert self.process.stdin and self.process.stdout
        try:
            # Past the buffer, which would fail once more on closing.
            os.write(self.process.stdin.fileno(), f"{command} {count}\n".encode())
            return Timing(**json.loads(self.process.stdout.readline()))
        except (BrokenPipeError, json.JSONDecodeError):
            raise Failure(last_words(self.log.read_text())) from None

    def establish(self) -> None:
        # VPP's nat44-ei can abort if two workers add its first sessions at once.
        self.order("open", 1)
        self.order("open", self.flows)
        self.order("answer", self.flows)


@contextmanager
def generator(namespace: Namespace, kind: str, flows: int, *links: object,
              workers: int = 1) -> Iterator[Generator]:
    """`links` are the clients' and the servers': memif sockets, or interfaces."""
    log = namespace.directory / "generator.log"
    # A second worker polls on its CPU, and must run only while the generator sleeps.
    priority = ["chrt", "--fifo", "1"] if workers > 1 else []
    command = namespace.command(*priority, "taskset", "-c", generator_cpu(), program("generator"),
                                kind, flows, workers, *links)
    with log.open("w") as errors, subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True,
            start_new_session=True) as process:
        try:
            yield Generator(process, log, flows)
        finally:
            process.kill()
