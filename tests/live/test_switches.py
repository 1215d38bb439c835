"""What real switches and links do: snooping, spanning tree, a late carrier, a crowded subnet."""

import functools
import ipaddress
import json
import signal
import socket
import struct
import time

import pytest
from scapy.all import IP, TCP, Ether, IPv6, in6_getnsma

from lab import FAMILIES, VIP, Site, TcpServer, endpoint, wait_for
from lab.checksums import word
from lab.steered import NUMBERS, PORT, Steered
from lab.traffic import ask, echoes

MAC, OLD_MAC = "02:00:00:00:00:42", "02:00:00:00:00:99"
# Past the hop-by-hop header: a version 1 report, and one of version 2 with a current-state record.
ANSWERS = {1: "ip6[48] == 131", 2: "ip6[48] == 143 and ip6[56] == 2"}


def group_of(address):
    return str(ipaddress.ip_address(in6_getnsma(ipaddress.ip_address(address).packed)))


def switch_port(lab, network, machine=None):
    """The switch's end of weir's cable."""
    machine = machine or lab.gateway
    [link] = json.loads(machine.run("ip", "-json", "link", "show", network.interface))
    with lab.switch.entered():
        return socket.if_indextoname(link["link_index"])


class Snooper:
    """Makes a network's bridge a querier that sends each group only to those who have joined it."""

    def __init__(self, lab, network, version=2, query_seconds=125):
        self.switch, self.port = lab.switch, switch_port(lab, network)
        bridge = f"br-{network.name}"
        self.switch.sysctl({f"ipv6.conf.{bridge}.accept_dad": 0,
                            f"ipv6.conf.{bridge}.disable_ipv6": 0})
        wait_for(lambda: "fe80" in self.switch.run("ip", "address", "show", bridge, "-tentative"),
                 "the querier's address")
        self.switch.configure(
            f"link set {bridge} type bridge mcast_mld_version {version} "
            f"mcast_query_response_interval 20 mcast_last_member_interval 20 "
            f"mcast_query_interval {100 * query_seconds} "
            f"mcast_startup_query_interval {100 * query_seconds}",
            f"link set {bridge} type bridge mcast_snooping 1",
            f"link set {bridge} type bridge mcast_querier 1")

    def table(self):
        return json.loads(self.switch.run("bridge", "-json", "-details", "mdb", "show"))[0]

    def has(self, address):
        return any((entry["port"], entry["grp"]) == (self.port, group_of(address))
                   for entry in self.table()["mdb"])


def resolves(host, address):
    """Asks afresh, by multicast, and gives the MAC."""
    host.configure("neighbor flush dev eth0")
    host.udp(6).sendto(b"anyone?", (address, 9))
    return wait_for(lambda: neighbor_mac(host, address), f"{address} to be resolved")


def neighbor_mac(host, address):
    entries = json.loads(host.run("ip", "-json", "neighbor", "show", address))
    return entries[0].get("lladdr") if entries else None


def on_link_service(site, family, number):
    return {"ports": {"wan": {"mac": MAC}}, "pools": site.pools, "services": {
        "echo": site.service(family, 7, listen=endpoint(site.wan.address(family, number), 7))}}


@pytest.mark.parametrize("version", [1, 2])
def test_every_kind_of_address_resolves_behind_a_switch_that_snoops(lab, version):
    site = Site(lab)
    own, vip, pooled, outside, later = (site.wan.address(6, number)
                                        for number in (1, 0x10, 0x1201, 0x300, 0x400))
    snooper = Snooper(lab, site.wan, version, query_seconds=1)
    capture = lab.switch.spawn("tcpdump", "-n", "-c", 1, "-Z", "root", "-i", snooper.port,
                               f"ether src {MAC} and {ANSWERS[version]}")
    config = on_link_service(site, 6, 0x10)
    config["pools"] = site.pools | {"public": {"addresses": [site.wan.address(6, 0x1000) + "/118"]}}
    config["static-nat"] = {"one": {"inside": site.server.ip[6], "outside": outside, "out": "wan"}}
    weir = lab.weir(config, workers=3)
    capture.wait_for_output("multicast listener report")
    for address in (own, vip, pooled, outside, "fe80::ff:fe00:42"):
        wait_for(lambda: snooper.has(address), f"the group of {address}")
    assert [resolves(site.client, each) for each in (own, vip, pooled, outside)] == [MAC] * 4

    weir.reload(on_link_service(site, 6, 0x400) | {"pools": config["pools"]})
    wait_for(lambda: snooper.has(later) and not snooper.has(outside), "the switch to follow")
    assert resolves(site.client, later) == MAC
    assert "malformed" not in weir.drops()


def test_a_prefix_with_more_groups_than_a_switch_holds_resolves(lab):
    site = Site(lab)
    snooper = Snooper(lab, site.wan)
    lab.weir({"ports": {"wan": {"mac": MAC}}, "static-nat": {
        "all": {"inside": "fd00:2::1:0:0/96", "outside": "2001:db8:1::1:0:0/96", "out": "wan"}}})
    wait_for(lambda: snooper.port in str(snooper.table()["router"]), "a multicast router's port")
    assert resolves(site.client, "2001:db8:1::1:abcd:ef01") == MAC


@pytest.mark.parametrize("hindrance", ["carrier", "spanning tree"])
def test_a_link_that_works_only_later_learns_all_that_was_said_at_the_start(lab, hindrance):
    """A port that spanning tree has not yet opened has a carrier, and drops everything."""
    def open_ports(is_open):
        for port in ports:
            if hindrance == "carrier":
                lab.switch.configure(f"link set {port} {'up' if is_open else 'down'}")
            else:
                lab.switch.run("bridge", "link", "set", "dev", port, "state", 3 if is_open else 0)

    site = Site(lab)
    snooper = Snooper(lab, site.wan)
    ports = [snooper.port, switch_port(lab, site.lan)]
    addresses = [site.wan.address(family, 1) for family in FAMILIES] + [site.wan.address(6, 0x10)]
    site.client.configure(*(f"neighbor add {address} lladdr {OLD_MAC} dev eth0 nud stale"
                            for address in addresses))
    open_ports(False)
    weir = lab.weir(on_link_service(site, 6, 0x10), workers=2)
    wait_for(lambda: "failed" in weir.text("neighbors"), "the backend to be given up")
    open_ports(True)
    for address in addresses:
        wait_for(lambda: neighbor_mac(site.client, address) == MAC, f"news of {address}", 40)
    wait_for(lambda: snooper.has(addresses[2]), "the service's group", 40)
    wait_for(lambda: "reachable" in weir.text("neighbors"), "the backend")


def test_an_address_that_is_removed_resolves_until_its_last_connection_ends(lab):
    site = Site(lab)
    TcpServer(site.server, 7)
    snooper, vip = Snooper(lab, site.wan), site.wan.address(6, 0x10)
    weir = lab.weir(on_link_service(site, 6, 0x10))
    connection = site.client.connect(vip, 7)
    weir.reload(on_link_service(site, 6, 0x20))
    wait_for(lambda: snooper.has(site.wan.address(6, 0x20)), "the new group")
    assert snooper.has(vip) and resolves(site.client, vip) == MAC and echoes(connection)
    weir.text("flows", "flush")
    wait_for(lambda: not snooper.has(vip), "the group to be left")


def test_a_switch_that_forgot_the_groups_with_the_link_is_told_again(lab):
    site = Site(lab)
    snooper, vip = Snooper(lab, site.wan), site.wan.address(6, 0x10)
    weir = lab.weir(on_link_service(site, 6, 0x10))
    wait_for(lambda: snooper.has(vip), "the group")
    lab.switch.configure(f"link set {snooper.port} down")
    weir.process.wait_for_output("port wan: link is down")
    assert not snooper.has(vip)
    lab.switch.configure(f"link set {snooper.port} up")
    wait_for(lambda: snooper.has(vip), "the group")
    assert resolves(site.client, vip) == MAC


def test_a_link_that_is_back_before_weir_looks_counts_as_lost(lab):
    site = Site(lab)
    snooper, vip = Snooper(lab, site.wan), site.wan.address(6, 0x10)
    weir = lab.weir(on_link_service(site, 6, 0x10))
    wait_for(lambda: snooper.has(vip), "the group")
    before = len(weir.log())
    weir.process.popen.send_signal(signal.SIGSTOP)
    try:
        for state, shown in (("down", "NO-CARRIER"), ("up", "state UP")):
            lab.switch.configure(f"link set {snooper.port} {state}")
            wait_for(lambda: shown in lab.gateway.run("ip", "link", "show", "wan0"), shown)
    finally:
        weir.process.popen.send_signal(signal.SIGCONT)
    wait_for(lambda: "port wan: link is up" in weir.log()[before:], "the link's return")
    wait_for(lambda: snooper.has(vip), "the group")


def test_connections_outlive_a_restart_whose_links_come_late(lab):
    def set_links(state):
        lab.switch.configure(*(f"link set {port} {state}" for port in ports))

    site = Site(lab)
    TcpServer(site.server, 7)
    ports = [switch_port(lab, network) for network in (site.wan, site.lan)]
    weir = site.weir(2, **{f"{mode}{family}": site.service(family, port, mode, to_port=7)
                           for family in FAMILIES for port, mode in ((1, "fullnat"), (2, "dnat"))})
    connections = [site.client.connect(VIP[family], port) for family in FAMILIES for port in (1, 2)]
    assert all(map(echoes, connections))
    weir.stop()
    set_links("down")
    weir = lab.weir(weir.config, 2)
    wait_for(lambda: "failed" in weir.text("neighbors"), "the backend to be given up")
    set_links("up")
    assert all(map(echoes, connections))


def test_a_node_whose_link_to_its_peer_comes_late_waits_for_its_flows(lab):
    def has_flow(weir):
        return any(flow["backend"] for flow in weir.flows())

    cluster = Steered(lab, {"a": "b", "b": "a"})
    for name, node in cluster.nodes.items():
        node["address"] = endpoint(cluster.lan.address(4, NUMBERS[name]), PORT)
    cluster.config = {"ports": {"lan": {"host-allow": [f"tcp/{PORT}"]}},
                      "services": {"echo": cluster.service(4, 7)}}
    for server in cluster.servers:
        TcpServer(server, 7)
    _, backup = cluster.start_all()
    connection = cluster.client.connect(VIP[4], 7)
    wait_for(lambda: has_flow(backup), "the copy")
    cluster.stop("a", signal.SIGKILL)
    port = switch_port(lab, cluster.lan, cluster.machines["a"])
    lab.switch.configure(f"link set {port} down")
    weir = cluster.start("a")
    time.sleep(6)  # longer than it waits for a peer
    assert not weir.ctl("cluster")["in_sync"]
    lab.switch.configure(f"link set {port} up")
    cluster.settle()
    assert has_flow(weir) and echoes(connection)


class Flood:
    """About 5,000 frames a second and at most 60,000, each with the next unused address."""

    def __init__(self, host, packet, unused):
        self.frame = bytes(Ether(src=OLD_MAC, dst=MAC) / packet)
        packed = ipaddress.ip_address(unused).packed
        self.low = self.frame.index(packed) + len(packed) - 2
        # Subtracting from the identification and the source port keeps the checksums right.
        self.offsets = [18, 34] if IP in packet else [54]
        self.sent = 0
        self.socket = host.open_socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.socket.bind(("eth0", 0))
        host.repeat(self.step)

    def step(self):
        for _ in range(min(50, 60_000 - self.sent)):
            frame = bytearray(self.frame)
            for at, change in [(self.low, self.sent), *((at, -self.sent) for at in self.offsets)]:
                struct.pack_into("!H", frame, at, word(frame, at) + change)
            self.socket.send(frame)
            self.sent += 1
        time.sleep(0.01)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("forged", ["sources", "destinations"])
def test_a_flood_of_unused_addresses_keeps_no_new_neighbor_out(lab, family, forged):
    wan = lab.network("wan", "172.16.0.0/16", "2001:db8:1::/64")
    lan = lab.network("lan", "10.0.0.0/16", "fd00:2::/64")
    flooder, client = lab.host("flooder", wan, 2), lab.host("client", wan, 3)
    server, other = lab.host("server", lan, 11), lab.host("other", lan, 12)
    TcpServer(server, 7)
    TcpServer(other, 7)
    lab.weir({"ports": {"wan": {"mac": MAC}, "lan": {"mac": MAC}}, "forwarding": True,
              "services": {"echo": {"listen": endpoint(VIP[family], 7), "mode": "dnat",
                                    "backends": [server.ip[family]]}}})
    ip = IPv6 if family == 6 else functools.partial(IP, id=65000)
    unused = (wan if forged == "sources" else lan).address(family, 1000)
    packet = (ip(src=unused, dst=VIP[family]) if forged == "sources" else
              ip(src=flooder.ip[family], dst=unused)) / TCP(sport=65000, dport=7)
    # They do not ask for weir's MAC, which would tell it theirs.
    for host, network in ((client, wan), (other, lan)):
        host.configure(f"neighbor replace {network.address(family, 1)} lladdr {MAC} dev eth0")
    flood = Flood(flooder, packet, unused)
    wait_for(lambda: flood.sent > 12_000, "the flood to outgrow the table", 60)
    for address in (VIP[family], other.ip[family]):
        assert ask(client.connect(address, 7)) == b"hello"
    assert not {"neighbor-table-full", "ip-checksum"} & set(lab.daemons[0].drops())
