"""What the labs with several nodes share: their networks, machines and replication link."""

import signal

from .daemon import Weir
from .namespace import Namespace
from .network import Lab, Network
from .site import LAN, WAN
from .support import Json, payload, wait_for

KEY = payload(32)
CONVERGENCE = 60.0  # seconds; only a failing test waits this long


class Nodes:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.wan = lab.network("wan", *WAN, None)
        self.lan = lab.network("lan", *LAN, None)
        self.sync = lab.network("sync", "10.9.0.0/24", "fd00:8::/64", None)
        self.client = lab.host("client", self.wan, 2)
        self.servers = [lab.host(f"server{n}", self.lan, 10 + n) for n in (1, 2)]
        self.machines: dict[str, Namespace] = {}
        self.weirs: dict[str, Weir] = {}  # those that run

    def add_machine(self, node: str, number: int, *networks: Network) -> Namespace:
        """Its kernel has that host number on `sync`. The other networks are for weir."""
        machine = self.machines[node] = Namespace(node, self.lab.directory, self.lab.cleanup)
        for network in (*networks, self.sync):
            network.plug((machine, network.interface))
        machine.configure(f"address add {self.sync.addresses(number)[0]} dev sync0")
        return machine

    def identity(self, node: str, key: bytes = KEY) -> Json:
        """Writes the key, and returns the settings under `cluster` that are this node's own."""
        file = self.machines[node].directory / "cluster.key"
        file.touch(0o600)
        file.write_bytes(key)
        return {"node": node, "key-file": str(file)}

    def run(self, node: str, base: Json, config: Json) -> Weir:
        self.weirs[node] = self.lab.start(self.machines[node], base, config)
        return self.weirs[node]

    def stop(self, node: str, how: signal.Signals = signal.SIGTERM) -> None:
        """Under traffic, when its counters need not balance."""
        weir = self.weirs.pop(node)
        assert weir.end(how) == (0 if how == signal.SIGTERM else -how), weir.log()

    def cut(self, node: str) -> None:
        """Silences its replication link, with no sign of that at either end."""
        self.machines[node].nft("""table inet cut {
            chain i { type filter hook input priority 0; iifname sync0 drop; }
            chain o { type filter hook output priority 0; oifname sync0 drop; }
        }""")

    def heal(self, node: str) -> None:
        self.machines[node].nft("delete table inet cut")

    def peer(self, node: str, name: str) -> Json:
        """What a node says of another."""
        return next(peer for peer in self.weirs[node].ctl("cluster")["peers"]
                    if peer["name"] == name)

    def counter(self, node: str, name: str) -> int:
        return int(self.weirs[node].ctl("cluster")["counters"][name])

    def report(self) -> str:
        return "\n".join(f"{node}:\n{weir.log()}{weir.text('cluster')}"
                         for node, weir in self.weirs.items())

    def settle(self) -> None:
        """Waits until the nodes that run are in sync, and see each other up and the rest down."""
        def settled(weir: Weir) -> bool:
            status = weir.ctl("cluster")
            return status["in_sync"] and all(
                peer["state"] == ("up" if peer["name"] in self.weirs else "down")
                for peer in status["peers"])

        try:
            wait_for(lambda: all(map(settled, self.weirs.values())), "the nodes", CONVERGENCE)
        except TimeoutError as error:
            raise AssertionError(f"the nodes do not settle:\n{self.report()}") from error
