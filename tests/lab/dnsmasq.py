"""A dnsmasq on a namespace's loopback, which knows only what a test tells it."""

import signal

from .namespace import Namespace


class Dnsmasq:
    def __init__(self, machine: Namespace, port: int = 8600, *options: str) -> None:
        """Its TTL is 0, as Consul's is. Outside `.test` it refuses what it does not know."""
        self.machine, self.port = machine, port
        self.address = f"127.0.0.1:{port}"
        self.hosts = machine.directory / f"hosts-{port}"
        self.hosts.touch()
        self.start(*options)

    def start(self, *options: str) -> None:
        self.process = self.machine.spawn(
            "dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=",
            "--user=root", "--group=root", "--no-resolv", "--no-hosts", "--log-facility=-",
            "--bind-interfaces", "--listen-address=127.0.0.1", f"--port={self.port}",
            "--local=/test/", f"--addn-hosts={self.hosts}", *options)
        self.process.wait_for_output(f"read {self.hosts}")

    def stop(self) -> None:
        self.process.stop()

    def serve(self, names: dict[str, list[str]]) -> None:
        """Replaces its addresses."""
        new = self.hosts.with_suffix(".new")
        new.write_text("".join(f"{address} {name}\n" for name, addresses in names.items()
                               for address in addresses))
        new.replace(self.hosts)
        self.process.popen.send_signal(signal.SIGHUP)
