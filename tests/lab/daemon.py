"""A running weir, and weirctl."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path
from typing import Any

from .namespace import Namespace
from .support import Json, balanced, nonzero_drops, run_program, wait_for, weir_command

# So that weir keeps its state beside its socket, in the lab's directory, even under systemd.
os.environ.pop("STATE_DIRECTORY", None)


def merged(base: Json, changes: Json) -> Json:
    """Merges mappings at every depth. A value of None removes its key."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(base.get(key), dict):
            result[key] = merged(base[key], value)
        else:
            result[key] = value
    return result


class Weir:
    def __init__(self, namespace: Namespace, base: Json, config: Json) -> None:
        """Returns once weir is ready. Its file is `config` laid over `base`."""
        self.file = namespace.directory / "weir.yaml"
        self.socket = namespace.directory / "control.sock"
        self.base = merged(base, {"control": {"socket": str(self.socket)}})
        self.stopped = False
        self.write(config)
        self.process = namespace.spawn(*weir_command(), "run", "-c", self.file)
        self.process.wait_for_output("weir: ready")

    def shared_memory(self) -> Path | None:
        """What a lone node leaves behind if it is killed."""
        noted = re.search(r"are noted in (/dev/shm/weir-\S+)", self.log())
        return Path(noted[1]) if noted else None

    def remove_shared_memory(self) -> None:
        if memory := self.shared_memory():
            memory.unlink(missing_ok=True)

    def write(self, config: Json) -> None:
        self.config = config
        self.file.write_text(json.dumps(merged(self.base, config), indent=1))

    def reload(self, config: Json) -> None:
        self.write(config)
        self.text("reload")

    def log(self) -> str:
        return self.process.output()

    def resident(self) -> int:
        """Bytes of memory."""
        pages = Path(f"/proc/{self.process.popen.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGESIZE")

    def attempt(self, *words: object) -> subprocess.CompletedProcess[str]:
        """Runs a weirctl command that may fail."""
        return run_program("weirctl", "-s", self.socket, *words)

    def text(self, *words: object) -> str:
        done = self.attempt(*words)
        assert done.returncode == 0, f"weirctl {words}: {done.stderr}\n{self.log()}"
        return done.stdout

    def ctl(self, *words: object) -> Any:
        """What `weirctl --json` prints."""
        return json.loads(self.text("--json", *words))

    def stats(self) -> Json:
        stats: Json = self.ctl("stats")
        return stats

    def drops(self) -> dict[str, int]:
        """The reasons that have dropped something."""
        return nonzero_drops(self.stats())

    def dropped(self, reason: str) -> int:
        return int(self.stats()["drops"][reason])

    def wait_for_drop(self, reason: str, count: int = 1) -> None:
        try:
            wait_for(lambda: self.dropped(reason) >= count, reason)
        except TimeoutError as error:
            raise AssertionError(f"expected {count} {reason}, found {self.drops()}") from error

    def flows(self, *filters: object) -> list[Json]:
        return [json.loads(line) for line in self.text("--json", "flows", *filters).splitlines()]

    def flow_tuples(self, *filters: object) -> list[tuple[str, ...]]:
        """What a flow keeps over a restart and on another node, in a fixed order."""
        return sorted(tuple(str(flow[key]) for key in ("protocol", "original", "reply", "state"))
                      for flow in self.flows(*filters))

    def port(self, name: str) -> Json:
        return next(port for port in self.ctl("ports")["ports"] if port["name"] == name)

    def service(self, name: str) -> Json:
        service: Json = self.ctl("services", name)["services"][0]
        return service

    def ports_in_use(self) -> list[int]:
        """Of each pool."""
        return [pool["ports_in_use"] for pool in self.ctl("pools")["pools"]]

    def end(self, how: signal.Signals) -> int:
        """Checks nothing, and returns the exit status."""
        self.stopped = True
        return self.process.stop(how)

    def stop(self) -> None:
        """Checks that the counters balance at rest and that weir exits with 0."""
        if self.stopped:
            return
        self.stopped = True
        try:
            wait_for(lambda: balanced(self.stats()), "the counters to balance")
        except TimeoutError as error:
            raise AssertionError(f"the counters do not balance: {self.stats()}") from error
        finally:
            status = self.process.stop()
        assert status == 0, f"weir exited with {status}:\n{self.log()}"
