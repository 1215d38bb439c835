"""One network, twice: with weir as its gateway, and with Linux and nftables set up to match.

    client, peer --- left --- gateway --- right --- router --- away --- server
                   MTU 2000
"""

import itertools
import socket
from collections.abc import Iterator
from contextlib import suppress

from .network import Lab
from .relay import packet_socket
from .support import FAMILIES, Json, endpoint
from .traffic import TcpServer, UdpServer, ask

SERVICES = ("dnat", "fullnat", "synproxy", "hairpin")
MODES = (*SERVICES, "masquerade")
# The services take the ports from 1000 to 1999.
ECHO, LISTENING, CLOSED, FORBIDDEN, UNSERVED = 1007, 1008, 1009, 1010, 2000
SENTINEL = b"nothing more to come"

NFT = """
table inet gateway{family} {{
    chain raw {{
        type filter hook prerouting priority raw
        {ip} daddr {synproxy} tcp dport 1000-1999 tcp flags & (syn | ack | rst | fin) == syn notrack
    }}
    chain input {{
        type filter hook input priority filter
        {ip} daddr {synproxy} tcp dport 1000-1999 ct state invalid,untracked jump cookies
        meta nfproto ipv{family} ct state invalid drop
    }}
    chain cookies {{
        meta l4proto tcp synproxy mss {mss} wscale 7 timestamp sack-perm
        drop
    }}
    chain forward {{
        type filter hook forward priority filter
        ct state invalid drop
    }}
    chain destinations {{
        meta l4proto {{ tcp, udp }} th dport 1000-1999 dnat {ip} to {ip} daddr map {{
            {dnat}: {server}, {fullnat}: {server}, {synproxy}: {server}, {hairpin}: {peer} }}
    }}
    chain prerouting {{
        type nat hook prerouting priority dstnat
        jump destinations
    }}
    chain output {{
        type nat hook output priority -100
        jump destinations
    }}
    chain postrouting {{
        type nat hook postrouting priority srcnat
        ct original {ip} daddr {fullnat} snat {ip} to {pool}
        ct original {ip} daddr {hairpin} snat {ip} to {hairpin}
        ct original {ip} daddr {server} masquerade
    }}
}}
"""


def service_address(mode: str, family: int) -> str:
    return ("203.0.113.1" if family == 4 else "2001:db8::1") + str(SERVICES.index(mode))


class Topology:
    def __init__(self, lab: Lab, is_weir: bool) -> None:
        self.lab, device = lab, "af_packet" if is_weir else None
        self.left = lab.network("left", "10.2.0.0/24", "2001:db8:b::/64", device, 2000)
        self.right = lab.network("right", "198.51.100.0/24", "2001:db8:c::/64", device)
        self.away = lab.network("away", "192.0.2.0/24", "2001:db8:d::/64", None)
        self.client, self.peer = lab.host("client", self.left, 2), lab.host("peer", self.left, 3)
        self.router = lab.host("router", self.right, 2)
        self.router.route_for(self.away, 1)
        self.router.nft("table inet wall { chain forward { type filter hook forward priority 0; "
                        f"meta l4proto {{ tcp, udp }} th dport {FORBIDDEN} "
                        "reject with icmpx admin-prohibited; }; }")
        self.server = lab.host("server", self.away, 2)
        self.ports = itertools.count(20000)
        for host in (self.server, self.peer):
            TcpServer(host, ECHO)
            UdpServer(host, ECHO)
        for each in (self.client, self.server, self.peer, self.router, lab.gateway):
            each.sysctl({"ipv4.tcp_ecn": 1, "ipv6.auto_flowlabels": 0, "ipv4.icmp_ratemask": 0,
                         "ipv6.icmp.ratemask": "\n"})
        if is_weir:
            lab.weir(self.weir_settings())
        else:
            self.set_up_linux()
        # The checksums that arrive are compared, and a veth gives GRO only such frames.
        for end in lab.switch_ends:
            lab.deliver_wire_frames(*end)

    def weir_settings(self) -> Json:
        styles: Json = {"dnat": {"mode": "dnat"}, "fullnat": {"pool": "pool"},
                        "synproxy": {"mode": "dnat"}, "hairpin": {"mode": "dnat"}}
        return {
            "routes": [{"to": self.away.subnet[family], "via": self.router.ip[family]}
                       for family in FAMILIES],
            "pools": {name: {"addresses": [self.right.address(each, number) for each in FAMILIES]}
                      for name, number in (("pool", 100), ("own", 1))},
            "snat": {"inside": {"from": list(self.left.subnet.values()), "out": "right",
                                "pool": "own"}},
            "services": {
                f"{mode}-{protocol}{family}": styles[mode] | {
                    "listen": endpoint(service_address(mode, family), "1000-1999"),
                    "protocol": protocol,
                    "synproxy": "always" if (mode, protocol) == ("synproxy", "tcp") else "off",
                    "backends": [(self.peer if mode == "hairpin" else self.server).ip[family]],
                } for mode in SERVICES for family in FAMILIES for protocol in ("tcp", "udp")},
        }

    def set_up_linux(self) -> None:
        gateway = self.lab.gateway
        gateway.sysctl({"ipv4.ip_forward": 1, "ipv6.conf.all.forwarding": 1,
                        "ipv6.conf.default.accept_dad": 0, "ipv4.conf.all.send_redirects": 0,
                        "ipv4.conf.default.send_redirects": 0,
                        "ipv4.conf.all.accept_source_route": 0})
        for network in (self.left, self.right):
            network.plug((gateway, network.interface))
            gateway.configure(*(f"address add {address} dev {network.interface}"
                                for address in network.addresses(1)))
        # Some kernels' SYN proxy sums IPv6 segments as IPv4, unless GRO has checked them already.
        gateway.run("ethtool", "-K", self.left.interface, "gro", "on")
        for family in FAMILIES:
            services = {mode: service_address(mode, family) for mode in SERVICES}
            pool = self.right.address(family, 100)
            gateway.configure(f"route add {self.away.subnet[family]} via {self.router.ip[family]}",
                              f"address add {pool} dev right0" + " preferred_lft 0" * (family == 6),
                              *(f"address add {address} dev lo" for address in services.values()))
            gateway.nft(NFT.format(
                family=family, ip="ip" if family == 4 else "ip6",
                mss=1960 if family == 4 else 1940, pool=pool,
                server=self.server.ip[family], peer=self.peer.ip[family], **services))
        # The SYN proxy needs this, or an ACK with a cookie would open a flow by itself.
        gateway.sysctl({"netfilter.nf_conntrack_tcp_loose": 0})

    def roles(self, family: int) -> dict[str, str]:
        return {service_address(mode, family): "the service" for mode in SERVICES} | {
            self.client.ip[family]: "the client", self.peer.ip[family]: "the server",
            self.server.ip[family]: "the server", self.router.ip[family]: "the router",
            self.right.address(family, 100): "the pool",
            self.left.address(family, 1): "the near port",
            self.right.address(family, 1): "the far port"}


def arrivals(ear: socket.socket) -> Iterator[bytes]:
    with suppress(BlockingIOError):
        while True:
            frame, (_, _, kind, *_) = ear.recvfrom(1 << 16)
            if kind == socket.PACKET_HOST:
                yield frame


class Way:
    """From the client to a server, in one mode and family."""

    def __init__(self, topology: Topology, mode: str, family: int) -> None:
        self.topology, self.mode, self.family, self.client = topology, mode, family, topology.client
        self.server = topology.peer if mode == "hairpin" else topology.server
        self.target = service_address(mode, family) if mode in SERVICES else self.server.ip[family]
        self.roles = topology.roles(family)
        self.sentinel = self.client.connect_udp(self.target, ECHO)
        self.ears = {"the server": packet_socket(self.server, "eth0"),
                     "the client": packet_socket(self.client, "eth0")}
        for ear in self.ears.values():
            ear.setblocking(False)
        assert ask(self.sentinel, SENTINEL) == SENTINEL
        self.link_header = next(frame[6:12] + frame[:6] + frame[12:14]
                                for frame in arrivals(self.ears["the client"]) if SENTINEL in frame)

    def send(self, packet: bytes) -> None:
        """From the client, past its kernel, which would heed the path's MTU."""
        self.ears["the client"].send(self.link_header + packet)

    def close(self) -> None:
        for opened in (self.sentinel, *self.ears.values()):
            opened.close()

    def hear(self) -> list[tuple[str, bytes]]:
        """
        What has reached the two ends since the last call. The path keeps packets in order, so after
        two round trips of another datagram, every answer and every answer to one is in.
        """
        for _ in range(2):
            assert ask(self.sentinel, SENTINEL) == SENTINEL
        return [(name, frame) for name, ear in self.ears.items() for frame in arrivals(ear)
                if SENTINEL not in frame and frame[12:14] == self.link_header[12:]]
