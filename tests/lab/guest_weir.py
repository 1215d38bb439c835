"""weir inside a guest."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .guest import Guest, Job
from .support import Json, balanced, program, wait_for, weir_command

SOCKET = "/run/weir.sock"


class GuestWeir:
    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        self.file = guest.directory / "weir.yaml"
        self.every_driver = False

    def write(self, config: Json) -> None:
        # A module's tests share one guest, and must not inherit each other's flows.
        control = {"cpu": 0, "socket": SOCKET, "state-file": "off"}
        self.file.write_text(json.dumps({"control": control} | config))

    def spawn(self, command: str = "run") -> Job:
        weir = [program("weir")] if self.every_driver else weir_command()
        return self.guest.spawn(*weir, command, "-c", self.file)

    def text(self, *words: str) -> str:
        return self.guest.run(program("weirctl"), "-s", SOCKET, *words)

    def ctl(self, command: str) -> Any:
        return json.loads(self.text("--json", command))

    def port(self, name: str) -> Json:
        return next(port for port in self.ctl("ports")["ports"] if port["name"] == name)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Leaving it checks that the counters balance and that weir exits with 0."""
        self.job = self.spawn()
        self.job.wait_for_output("weir: ready")
        try:
            yield
            wait_for(lambda: balanced(self.ctl("stats")), "the counters to balance")
        finally:
            assert self.job.stop() == 0, self.job.output()
