"""ICMP and fragments in every mode, with a Linux router on each side of weir.

    client -- near (router) -- left -- weir -- right -- far (router) -- server
"""

import json
import socket
from dataclasses import dataclass

import pytest
from lab import FAMILIES, VIP, Lab, TcpServer, UdpServer, endpoint, payload
from lab.relay import Reversing
from lab.traffic import ask, exchange

NAT64 = "2001:db8:64::"
OUTSIDE = {4: "203.0.113.0/24", 6: "2001:db8:7::/64"}
ECHO, CLOSED = 7, 9
IP_MTU_DISCOVER, IP_PMTUDISC_DONT = 10, 0


@dataclass
class Mode:
    kind: str
    family: int  # the client's
    to_family: int  # the server's

    def __str__(self):
        return f"{self.kind}-{self.family}to{self.to_family}"


MODES = [Mode(kind, family, family) for family in FAMILIES
         for kind in ("fullnat", "dnat", "synproxy", "snat", "per-destination", "static", "routed")
         ] + [Mode("fullnat", 6, 4), Mode("fullnat", 4, 6), Mode("nat64", 6, 4)]


class Path:
    def __init__(self, lab, mode, device="tap", right_mtu=1500):
        self.mode = mode
        self.home = lab.network("home", "10.1.0.0/24", "2001:db8:a::/64", device=None)
        self.left = lab.network("left", "10.2.0.0/24", "2001:db8:b::/64", device)
        self.right = lab.network("right", "198.51.100.0/24", "2001:db8:c::/64", device, right_mtu)
        self.away = lab.network("away", "192.0.2.0/24", "2001:db8:d::/64", device=None)
        self.wires = Reversing(), Reversing()
        self.near = lab.host("near", self.left, 2, self.wires[0])
        self.far = lab.host("far", self.right, 2, self.wires[1])
        self.near.route_for(self.home, 1)
        self.far.route_for(self.away, 1)
        self.client = lab.host("client", self.home, 2)
        self.server = lab.host("server", self.away, 2)
        TcpServer(self.server, ECHO)
        UdpServer(self.server, ECHO)
        self.target, rules = self.rules(mode.kind, mode.family, self.server.ip[mode.to_family])
        routes = [{"to": network.subnet[family], "via": router.ip[family]} for family in FAMILIES
                  for network, router in [(self.home, self.near), (self.away, self.far)]]
        pools = {"pool": {"addresses": [self.right.address(mode.to_family, 100)]}}
        self.weir = lab.weir({"routes": routes, "pools": pools} | rules, workers=3)

    def rules(self, kind, family, server):
        """The address at which the client finds the server, and the rules that make it so."""
        home, out = self.home.subnet[family], {"out": "right"}
        snat = out | {"from": [home], "pool": "pool"}
        if kind in ("fullnat", "dnat", "synproxy"):
            source = {"mode": "dnat"} if kind == "dnat" else {"pool": "pool"}
            services = {f"{protocol}{port}": source | {
                "listen": endpoint(VIP[family], port), "protocol": protocol,
                "synproxy": "always" if (kind, protocol) == ("synproxy", "tcp") else "off",
                "backends": [endpoint(server, port)],
            } for protocol in ("tcp", "udp") for port in (ECHO, CLOSED)}
            return VIP[family], {"services": services}
        return NAT64 + server if kind == "nat64" else server, {
            "snat": {"snat": {"rule": snat}},
            "per-destination": {"snat": {"rule": snat | {"mapping": "per-destination"}}},
            "static": {"static-nat": {"rule": out | {"inside": home, "outside": OUTSIDE[family]}}},
            "nat64": {"nat64": {"rule": out | {"prefix": f"{NAT64}/96", "pool": "pool"}}},
            "routed": {"forwarding": True},
        }[kind]

    def narrow(self, mtu):
        """The routers pass no more than this towards the two hosts, which are not told."""
        for router, network in [(self.near, self.home), (self.far, self.away)]:
            router.tune_link_routes("eth1", network, f"mtu lock {mtu}")
        for host in (self.client, self.server):
            for family in FAMILIES:
                host.run("ip", f"-{family}", "route", "flush", "cache")


def learned_mtus(host, family):
    routes = json.loads(host.run("ip", f"-{family}", "-json", "route", "show", "cache"))
    return {metric["mtu"] for route in routes for metric in route.get("metrics", [])}


def header_growth(mode):
    """How much larger a packet is on the client's side than on the server's."""
    return (mode.family - mode.to_family) * 10


@pytest.fixture(scope="module", params=MODES, ids=str)
def shared_path(request):
    with Lab() as lab:
        yield Path(lab, request.param)


@pytest.fixture
def path(shared_path):
    shared_path.narrow(1500)
    for wire in shared_path.wires:
        wire.on = False
    return shared_path


def test_path_mtu_discovery_works_in_both_directions(path):
    path.narrow(1400)
    data = payload(200_000)
    assert exchange(path.client.connect(path.target, ECHO), data) == data
    growth = header_growth(path.mode)
    assert learned_mtus(path.client, path.mode.family) == {1400 + growth}
    assert learned_mtus(path.server, path.mode.to_family) == {1400 - growth}


@pytest.mark.parametrize("probe", ["udp", "tcp", "icmp"])
def test_traceroute_shows_every_hop(path, probe):
    options = {"udp": ["-U", "-p", CLOSED], "tcp": ["-T", "-p", ECHO], "icmp": ["-I"]}[probe]
    family = path.mode.family
    target = socket.getaddrinfo(path.target, None, flags=socket.AI_NUMERICHOST)[0][4][0]
    answered_by_weir = path.target == VIP[family] and (
        probe == "icmp" or (probe, path.mode.kind) == ("tcp", "synproxy"))
    distance = 2 if answered_by_weir else 4

    def hops(first, last):
        output = path.client.run("traceroute", "-n", "-q", 1, "-N", 1, "-f", first, "-m", last,
                                 *options, path.target)
        return [line.split()[1] for line in output.splitlines()[1:]]

    # Two runs, because one that has just read an ICMP error now and then overlooks the target's
    # answer, although its kernel has received it.
    routers = hops(1, distance - 1)
    assert len(routers) == distance - 1 and "*" not in routers
    assert routers[:2] == [path.home.address(family, 1),
                           path.left.address(family, 1)][:distance - 1]
    assert hops(distance, distance + 1) == [target]


def test_a_closed_udp_port_refuses(path):
    with pytest.raises(ConnectionRefusedError):
        ask(path.client.connect_udp(path.target, CLOSED))


def test_a_closed_tcp_port_refuses(path):
    refusal = ConnectionResetError if path.mode.kind == "synproxy" else ConnectionRefusedError
    with pytest.raises(refusal):
        path.client.connect(path.target, CLOSED).recv(1)


def test_the_server_learns_that_the_client_has_gone(path):
    with path.server.udp(path.mode.to_family, CLOSED) as server:
        with path.client.connect_udp(path.target, CLOSED) as client:
            client.send(b"bye")
        server.connect(server.recvfrom(10)[1])
        with pytest.raises(ConnectionRefusedError):
            ask(server)


@pytest.mark.parametrize("order", ["in order", "last first"])
def test_fragmented_datagrams_and_pings(path, order):
    for wire in path.wires:
        wire.on = order == "last first"
    for size in (1473, 3000, 20_000, 65_507):
        assert ask(path.client.connect_udp(path.target, ECHO), payload(size)) == payload(size)
    assert "20008 bytes from" in path.client.ping(path.target, "-s", 20_000)


@pytest.mark.parametrize("mode", [Mode("snat", 4, 4), Mode("dnat", 6, 6)], ids=str)
def test_fragments_on_af_packet(lab, mode):
    path = Path(lab, mode, "af_packet")
    for size in (3000, 65_507):
        assert ask(path.client.connect_udp(path.target, ECHO), payload(size)) == payload(size)


@pytest.mark.parametrize("mode", [Mode("fullnat", 4, 4), Mode("dnat", 6, 6), Mode("static", 4, 4),
                                  Mode("synproxy", 4, 4), Mode("nat64", 6, 4)], ids=str)
def test_weir_reports_its_own_narrow_port(lab, mode):
    path = Path(lab, mode, right_mtu=1300)
    data = payload(200_000)
    assert exchange(path.client.connect(path.target, ECHO), data) == data
    # The SYN proxy cuts segments to size instead.
    expected = set() if mode.kind == "synproxy" else {1300 + header_growth(mode)}
    assert learned_mtus(path.client, mode.family) == expected


def test_weir_fragments_what_may_be_fragmented(lab):
    path = Path(lab, Mode("snat", 4, 4), right_mtu=1300)
    sender, receiver = path.client.connect_udp(path.target, CLOSED), path.server.udp(4, CLOSED)
    sender.setsockopt(socket.SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DONT)
    for size in (1400, 5000):
        sender.send(payload(size))
        assert receiver.recv(9000) == payload(size)


def test_an_ipv4_path_below_1280_does_not_stall_an_ipv6_client(lab):
    path = Path(lab, Mode("nat64", 6, 4))
    path.far.configure(f"route replace {path.away.subnet[4]} dev eth1 mtu lock 905")
    data = payload(100_000)
    assert exchange(path.client.connect(path.target, ECHO), data) == data
    assert learned_mtus(path.client, 6) == {1280}


@pytest.mark.parametrize("mode", [Mode("snat", 4, 4), Mode("fullnat", 6, 6), Mode("static", 4, 4),
                                  Mode("synproxy", 4, 4)], ids=str)
def test_clamping_the_mss_gets_through_where_icmp_does_not(lab, mode):
    path = Path(lab, mode)
    path.weir.reload(path.weir.config | {"ports": {"right": {"clamp-mss": 1240}}})
    path.narrow(1300)
    data = payload(200_000)
    assert exchange(path.client.connect(path.target, ECHO), data) == data
    assert learned_mtus(path.client, mode.family) == set()
    assert learned_mtus(path.server, mode.family) == set()
