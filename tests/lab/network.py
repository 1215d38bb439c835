"""The lab: weir's namespace, a bridge for each of its ports, and hosts on those bridges.

    host eth0 --veth-- [relay] -- bridge in `switch` --veth-- PORT0 in `gateway` -- weir
"""

import ipaddress
import itertools
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path

from .daemon import Weir
from .namespace import Namespace
from .relay import AccessPort, Relay, Wire
from .support import FAMILIES, PATIENCE, Json, worker_cpus

End = tuple[Namespace, str]
LINK_METRIC = {4: 0, 6: 256}  # of the route that Linux makes for an address's subnet


def veth(one: End, other: End, mtu: int) -> None:
    one[0].configure(f"link add {one[1]} mtu {mtu} type veth "
                     f"peer name {other[1]} mtu {mtu} netns {other[0].netns}")
    for namespace, name in (one, other):
        namespace.configure(f"link set {name} up")


def send_wire_frames(namespace: Namespace, interface: str = "eth0") -> None:
    """Has it send what a cable would carry: frames within the MTU, with finished checksums."""
    namespace.run("ethtool", "-K", interface, "tx", "off")


class Network:
    """A link with an IPv4 and an IPv6 subnet. weir has host number 1 on it."""

    def __init__(self, lab: "Lab", name: str, ipv4: str, ipv6: str, mtu: int) -> None:
        self.lab, self.name, self.mtu = lab, name, mtu
        self.subnet = {4: ipv4, 6: ipv6}
        self.interface = f"{name}0"  # in the gateway's namespace
        self.tap: str | None = None
        lab.switch.configure(f"link add br-{name} up type bridge mcast_snooping 0")

    def address(self, family: int, number: int) -> str:
        return str(ipaddress.ip_network(self.subnet[family])[number])

    def addresses(self, number: int) -> list[str]:
        """Both addresses of a host number, with their prefix lengths."""
        return [f"{self.address(family, number)}/{self.subnet[family].split('/')[1]}"
                for family in FAMILIES]

    def plug(self, end: End, wire: Wire | None = None) -> None:
        """Gives a namespace an interface on this link."""
        switch = self.lab.switch
        bridged = self.lab.switch_port()
        if wire:
            near, far = self.lab.switch_port(), self.lab.switch_port()
            veth(end, (switch, near), self.mtu)
            veth((switch, far), (switch, bridged), self.mtu)
            # A wire loses, delays or tags single packets, so it must be given those.
            send_wire_frames(*end)
            send_wire_frames(switch, bridged)
            Relay(switch, near, far, wire)
        else:
            veth(end, (switch, bridged), self.mtu)
        switch.configure(f"link set {bridged} master br-{self.name}")
        self.lab.switch_ends[end] = bridged

    def port(self, device: str) -> Json:
        """Connects the gateway, and returns the settings of weir's port."""
        self.plug((self.lab.gateway, self.interface))
        if device == "tap":
            self.tap = f"{self.name}-tap"
        return {"device": f"{device}:{self.tap or self.interface}",
                "addresses": self.addresses(1), "mtu": self.mtu}

    def vlan(self, name: str, tag: int, ipv4: str, ipv6: str) -> "Network":
        """A network whose frames cross this one tagged, with a port of weir on it."""
        network = self.lab.network(name, ipv4, ipv6, device=None, mtu=self.mtu)
        trunk_end = self.lab.switch_port()
        self.plug((self.lab.switch, trunk_end), AccessPort(tag))
        self.lab.switch.configure(f"link set {trunk_end} master br-{name}")
        self.lab.ports[name] = {"device": {"parent": self.name, "vlan": tag},
                                "addresses": network.addresses(1)}
        return network

    def join_tap(self) -> None:
        """Bridges weir's tap to the link, as a tap that leaves its namespace reads as down."""
        gateway, bridge = self.lab.gateway, f"br-{self.name}"
        if gateway.attempt("ip", "link", "show", bridge).returncode != 0:
            gateway.configure(f"link add {bridge} type bridge mcast_snooping 0",
                              f"link set {bridge} arp off addrgenmode none")
        # The kernel's end starts with the port's own MAC, whose frames the bridge would keep.
        gateway.configure(f"link set {self.tap} address 02:00:00:00:ff:ff mtu {self.mtu}",
                          f"link set {self.tap} master {bridge} up",
                          f"link set {self.interface} master {bridge}",
                          f"link set {bridge} up")


class Host(Namespace):
    """A Linux machine. `ip[4]` and `ip[6]` are the addresses of its eth0."""

    def __init__(self, lab: "Lab", name: str, network: Network, number: int,
                 wire: Wire | None = None, router: int = 1) -> None:
        super().__init__(name, lab.directory, lab.cleanup)
        self.ip = {family: network.address(family, number) for family in FAMILIES}
        self.sysctl({"ipv6.conf.default.accept_dad": 0, "ipv4.tcp_no_metrics_save": 1,
                     "ipv4.icmp_ratemask": 0, "ipv6.icmp.ratelimit": 0})
        self.attach("eth0", network, number, wire)
        self.configure(*(f"route add default via {network.address(family, router)}"
                         for family in FAMILIES))

    def attach(self, interface: str, network: Network, number: int,
               wire: Wire | None = None) -> None:
        network.plug((self, interface), wire)
        self.configure(*(f"address add {address} dev {interface}" + " nodad" * (":" in address)
                         for address in network.addresses(number)))

    def route_for(self, network: Network, number: int) -> None:
        """Becomes a router, with eth1 on that network."""
        self.attach("eth1", network, number)
        self.sysctl({"ipv4.ip_forward": 1, "ipv6.conf.all.forwarding": 1})

    def hurry_retransmissions(self, network: Network) -> None:
        """Lowers TCP's 200 ms floor on its timeout, which would make lossy tests slow."""
        self.tune_link_routes("eth0", network, "rto_min 20ms")
        self.configure(*(f"route replace default via {network.address(family, 1)} rto_min 20ms"
                         for family in FAMILIES))

    def tune_link_routes(self, interface: str, network: Network, settings: str) -> None:
        self.configure(*(f"route replace {subnet} dev {interface} metric {LINK_METRIC[family]} "
                         f"{settings}" for family, subnet in network.subnet.items()))

    def udp(self, family: int, port: int = 0, address: str | None = None) -> socket.socket:
        return self.bound(socket.SOCK_DGRAM, address or self.ip[family], port)

    def connect(self, address: str, port: int, source_port: int = 0,
                kind: int = socket.SOCK_STREAM) -> socket.socket:
        opened = self.bound(kind, "::" if ":" in address else "0.0.0.0", source_port)
        opened.connect((address, port))
        return opened

    def connect_udp(self, address: str, port: int, source_port: int = 0) -> socket.socket:
        return self.connect(address, port, source_port, socket.SOCK_DGRAM)

    def knock(self, address: str, port: int, source_port: int = 0) -> socket.socket:
        """Starts a connection without waiting for it."""
        opened = self.bound(socket.SOCK_STREAM, "::" if ":" in address else "0.0.0.0", source_port)
        opened.setblocking(False)
        opened.connect_ex((address, port))
        opened.settimeout(PATIENCE)
        return opened

    def inject(self, packet: bytes, destination: str) -> None:
        """Sends an IP packet as it stands."""
        family = socket.AF_INET6 if ":" in destination else socket.AF_INET
        with self.open_socket(family, socket.SOCK_RAW, socket.IPPROTO_RAW) as raw:
            raw.sendto(packet, (destination, 0))

    def ping(self, address: str, *options: object) -> str:
        """One echo request, never repeated, which must be answered."""
        return self.run("ping", "-n", "-c", 1, "-W", PATIENCE, *options, address)


class Lab:
    """A context manager. Leaving it checks weir, then ends and removes all that it made."""

    def __init__(self) -> None:
        self.networks: list[Network] = []
        self.ports: Json = {}
        self.switch_ends: dict[End, str] = {}
        self.daemons: list[Weir] = []
        self.serial = itertools.count()
        self.cleanup = ExitStack()
        try:
            self.directory = Path(self.cleanup.enter_context(
                tempfile.TemporaryDirectory(prefix="weir-", dir="/tmp")))
            self.gateway = Namespace("gateway", self.directory, self.cleanup)
            self.switch = Namespace("switch", self.directory, self.cleanup)
            self.switch.sysctl({"ipv6.conf.default.disable_ipv6": 1})
        except BaseException:
            self.cleanup.close()
            raise

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *_: object) -> None:
        with self.cleanup:
            for daemon in self.daemons:
                daemon.stop()

    def switch_port(self) -> str:
        return f"port{next(self.serial)}"

    def deliver_wire_frames(self, namespace: Namespace, interface: str = "eth0") -> None:
        """Has the switch cut and finish what it gives to that interface."""
        send_wire_frames(self.switch, self.switch_ends[namespace, interface])

    def dpdk_card(self, interface: str, queues: int) -> str:
        """The device for DPDK's own driver on that link. Like a card's, it expects a cable."""
        self.deliver_wire_frames(self.gateway, interface)
        return f"vdev:net_af_packet_{interface},iface={interface},qpairs={queues}"

    def network(self, name: str, ipv4: str, ipv6: str, device: str | None = "af_packet",
                mtu: int = 1500) -> Network:
        """`device` is af_packet, af_xdp or tap, or None for a link that weir is not on."""
        network = Network(self, name, ipv4, ipv6, mtu)
        self.networks.append(network)
        if device:
            self.ports[name] = network.port(device)
        return network

    def host(self, name: str, network: Network, number: int, wire: Wire | None = None,
             router: int = 1) -> Host:
        """A host whose default routes lead to weir, or to the host number `router`."""
        return Host(self, name, network, number, wire, router)

    def start(self, machine: Namespace, base: Json, config: Json) -> Weir:
        """Starts a weir, which is checked when the lab closes."""
        self.daemons.append(Weir(machine, base, config))
        self.cleanup.callback(self.daemons[-1].remove_shared_memory)
        return self.daemons[-1]

    def weir(self, config: Json, workers: int = 1) -> Weir:
        """Starts weir. The lab supplies `ports`, `workers`, the socket and a small `memory`."""
        base = {"workers": worker_cpus(workers), "ports": self.ports,
                "memory": {"hugepages": "off", "flows": 65536}}
        daemon = self.start(self.gateway, base, config)
        for network in self.networks:
            if network.tap:
                network.join_tap()
        return daemon
