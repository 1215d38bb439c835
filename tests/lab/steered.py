"""A cluster without a router, in which a test says which node each direction passes through.

    client --- wan --- a, b, c --- lan --- server1, server2
                       `- sync: the nodes' kernels
"""

import signal
import socket
import struct

from .daemon import Weir, merged
from .flood import FORGED
from .namespace import Namespace
from .network import Lab
from .site import LAN, VIP, WAN, hyphenated
from .support import FAMILIES, Json, endpoint, payload, wait_for, worker_cpus

BACKUPS = {"a": "b", "b": "c", "c": "a"}
NUMBERS = {"a": 21, "b": 22, "c": 23}
PORT = 7400
KEY = payload(32)
PUBLIC = "203.0.113.99"


def share(node: str, family: int) -> str:
    return f"10.1.{NUMBERS[node]}.0/29" if family == 4 else f"fd00:9:{NUMBERS[node]}::/126"


class Steered:
    def __init__(self, lab: Lab, backups: dict[str, str] = BACKUPS) -> None:
        self.lab = lab
        self.wan = lab.network("wan", *WAN, None)
        self.lan = lab.network("lan", *LAN, None)
        self.sync = lab.network("sync", "10.9.0.0/24", "fd00:8::/64", None)
        self.client = lab.host("client", self.wan, 2)
        self.servers = [lab.host(f"server{n}", self.lan, 10 + n) for n in (1, 2)]
        self.machines = {node: self.machine(node) for node in backups}
        self.nodes = {node: {"address": endpoint(self.sync.address(4, NUMBERS[node]), PORT),
                             "backup": backup} for node, backup in backups.items()}
        self.pools: Json = {
            f"local{family}": {"nodes": {node: [share(node, family)] for node in backups}}
            for family in FAMILIES}
        self.config: Json = {}
        self.weirs: dict[str, Weir] = {}
        self.requests_via("a")
        for node in backups:
            self.replies_via(node, node)

    def machine(self, node: str) -> Namespace:
        machine = Namespace(node, self.lab.directory, self.lab.cleanup)
        for network in (self.wan, self.lan, self.sync):
            network.plug((machine, network.interface))
        machine.configure(f"address add {self.sync.addresses(NUMBERS[node])[0]} dev sync0")
        # Its kernel must not answer ARP on weir's links.
        machine.sysctl({"ipv4.conf.all.arp_ignore": 1})
        return machine

    def service(self, family: int, port: int, to_port: int = 7, mode: str = "fullnat",
                **settings: object) -> Json:
        backends = [endpoint(server.ip[family], to_port) for server in self.servers]
        pool = {"pool": f"local{family}"} if mode == "fullnat" else {}
        return {"listen": endpoint(VIP[family], port), "mode": mode,
                "backends": backends} | pool | hyphenated(settings)

    def start(self, node: str, workers: int = 1, key: bytes = KEY,
              changes: Json | None = None) -> Weir:
        machine = self.machines[node]
        key_file = machine.directory / "cluster.key"
        key_file.touch(0o600)
        key_file.write_bytes(key)
        ports = {network.name: {"device": f"af_packet:{network.interface}",
                                "addresses": network.addresses(NUMBERS[node])}
                 for network in (self.wan, self.lan)}
        base = {"workers": worker_cpus(workers), "ports": ports, "pools": self.pools,
                "memory": {"hugepages": "off", "flows": 65536}, "announce": False,
                "routes": [{"to": str(FORGED), "via": self.client.ip[4]}],
                "cluster": {"node": node, "key-file": str(key_file), "nodes": self.nodes}}
        self.weirs[node] = Weir(machine, base, merged(self.config, changes or {}))
        self.lab.daemons.append(self.weirs[node])
        return self.weirs[node]

    def start_all(self, **workers: int) -> list[Weir]:
        started = [self.start(node, workers.get(node, 1)) for node in self.nodes]
        self.settle()
        return started

    def kill(self, node: str) -> None:
        weir = self.weirs.pop(node)
        weir.stopped = True
        weir.process.stop(signal.SIGKILL)

    def peer(self, node: str, name: str) -> Json:
        """What a node says of another."""
        return next(peer for peer in self.weirs[node].ctl("cluster")["peers"]
                    if peer["name"] == name)

    def counter(self, node: str, name: str) -> int:
        return int(self.weirs[node].ctl("cluster")["counters"][name])

    def settle(self) -> None:
        """Waits until the nodes that run are in sync, and see each other up and the rest down."""
        def settled(weir: Weir) -> bool:
            status = weir.ctl("cluster")
            return status["in_sync"] and all(
                peer["state"] == ("up" if peer["name"] in self.weirs else "down")
                for peer in status["peers"])

        try:
            wait_for(lambda: all(map(settled, self.weirs.values())), "the cluster to settle")
        except TimeoutError as error:
            raise AssertionError("\n".join(weir.log() + weir.text("cluster")
                                           for weir in self.weirs.values())) from error

    def cut(self, node: str) -> None:
        """Silences its replication link."""
        self.machines[node].nft("table inet cut { chain i { type filter hook input priority 0; "
                                "policy drop; }; chain o { type filter hook output priority 0; "
                                "policy drop; }; }")

    def heal(self, node: str) -> None:
        self.machines[node].nft("delete table inet cut")
        self.settle()

    def requests_via(self, node: str) -> None:
        self.client.configure(*(
            f"route replace {address} via {self.wan.address(family, NUMBERS[node])}"
            for family, address in [*VIP.items(), (4, PUBLIC)]))

    def replies_via(self, node: str, owner: str) -> None:
        """Routes the owner's pool addresses to a node."""
        for server in self.servers:
            server.configure(*(f"route replace {share(owner, family)} "
                               f"via {self.lan.address(family, NUMBERS[node])}"
                               for family in FAMILIES))

    def gateway_is(self, node: str) -> None:
        """For DNAT and source NAT: everything passes through this node, both ways."""
        self.requests_via(node)
        for server in self.servers:
            server.configure(*(
                f"route replace default via {self.lan.address(family, NUMBERS[node])}"
                for family in FAMILIES))

    def forge(self, numbers: range, protocol: int, port: int) -> None:
        """Sends the service a bare ACK or an empty datagram from each of many made-up clients."""
        with self.client.open_socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW) as raw:
            for number in numbers:
                source = int(FORGED[0]) + number % FORGED.num_addresses
                header = struct.pack("!HH", 1024 + number // FORGED.num_addresses, port) + (
                    struct.pack("!IIBBHI", number, number, 0x50, 0x10, 1000, 0)
                    if protocol == socket.IPPROTO_TCP else struct.pack("!HH", 8, 0))
                raw.sendto(struct.pack("!BBHIBBHI", 0x45, 0, 0, 0, 64, protocol, 0, source)
                           + socket.inet_aton(VIP[4]) + header, (VIP[4], 0))
