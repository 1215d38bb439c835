"""Static NAT, NPTv6, and what is particular to NAT64."""

import ipaddress
import socket

import pytest
from lab import FAMILIES, Capture, TcpServer, UdpServer, payload
from lab.network import send_wire_frames
from lab.traffic import SO_NO_CHECK, ask, exchange
from scapy.all import UDP

every_family = pytest.mark.parametrize("family", FAMILIES)
OUTSIDE = {4: "192.0.2.0/24", 6: "2001:db8:7::/64"}
PC1_OUTSIDE = {4: "192.0.2.11", 6: "2001:db8:7::b"}
DATA = payload(300_000)


def static(office, family, **settings):
    rule = {"inside": office.lan.subnet[family], "outside": OUTSIDE[family], "out": "wan"}
    return {"static-nat": {"dmz": rule | settings}}


@every_family
def test_a_prefix_is_translated_both_ways_without_state(lab, office, family):
    weir = lab.weir(static(office, family), workers=3)
    inside, outside = TcpServer(office.pc1, 7), TcpServer(office.remote, 7)
    assert exchange(office.pc1.connect(office.remote.ip[family], 7, 5000), DATA) == DATA
    assert exchange(office.remote.connect(PC1_OUTSIDE[family], 7, 6000), DATA) == DATA
    assert outside.peers == [(PC1_OUTSIDE[family], 5000)]
    assert inside.peers == [(office.remote.ip[family], 6000)]
    assert weir.stats()["flows"]["created"] == 0


@every_family
def test_a_single_address_on_the_outside_link(lab, office, family):
    lab.weir(static(office, family, inside=office.pc1.ip[family], outside=office.public[family]))
    TcpServer(office.pc1, 7)
    assert ask(office.remote.connect(office.public[family], 7)) == b"hello"


@every_family
@pytest.mark.parametrize("client", ["pc2", "pc1"])
def test_the_outside_address_works_from_the_targets_own_subnet(lab, office, family, client):
    lab.weir(static(office, family), workers=3)
    TcpServer(office.pc1, 7)
    assert ask(getattr(office, client).connect(PC1_OUTSIDE[family], 7)) == b"hello"


@every_family
def test_any_protocol_passes(lab, office, family):
    lab.weir(static(office, family))
    inside, outside = (host.bound(socket.SOCK_RAW, host.ip[family], protocol=253)
                       for host in (office.pc1, office.remote))
    inside.sendto(b"experiment", (office.remote.ip[family], 0))
    data, source = outside.recvfrom(100)
    assert data.endswith(b"experiment") and source[0] == PC1_OUTSIDE[family]
    outside.sendto(b"answer", source)
    assert inside.recv(100).endswith(b"answer")


def test_a_connection_outlasts_a_restart(lab, office):
    config = static(office, 4) | {"control": {"state-file": "off"}}
    weir = lab.weir(config)
    TcpServer(office.remote, 7)
    connection = office.pc1.connect(office.remote.ip[4], 7)
    assert ask(connection) == b"hello"
    weir.stop()
    lab.weir(config, workers=3)
    assert exchange(connection, DATA) == DATA


def test_nptv6_leaves_the_checksum_alone(lab, office):
    send_wire_frames(office.pc1)  # or the capture there would show an unfinished one
    lab.weir(static(office, 6, **{"checksum-neutral": True}), workers=3)
    server = UdpServer(office.remote, 7)
    captures = [Capture(host, "udp dst port 7") for host in (office.pc1, office.remote)]
    assert ask(office.pc1.connect_udp(office.remote.ip[6], 7)) == b"hello"
    sent, arrived = (capture.wait()[0] for capture in captures)
    assert sent[UDP].chksum == arrived[UDP].chksum
    [(outside, _)] = server.peers
    assert ipaddress.ip_address(outside) in ipaddress.ip_network(OUTSIDE[6])
    office.stranger.ping(outside)


def nat64(office, prefix):
    return {"pools": {"public": {"addresses": [office.public[4]]}},
            "nat64": {"v6only": {"prefix": prefix, "out": "wan", "pool": "public"}}}


@pytest.mark.parametrize("prefix, remote", [  # 198.51.100.2 is c633:6402
    ("3fff:64::/32", "3fff:64:c633:6402::"),
    ("2001:db8:100::/40", "2001:db8:1c6:3364:2::"),
    ("2001:db8:64::/48", "2001:db8:64:c633:64:200::"),
    ("2001:db8:64:100::/56", "2001:db8:64:1c6:33:6402::"),
    ("2001:db8:64::/64", "2001:db8:64:0:c6:3364:200:0"),
    ("2001:db8:64::/96", "2001:db8:64::c633:6402"),
])
def test_nat64_with_every_prefix_length(lab, office, prefix, remote):
    lab.weir(nat64(office, prefix), workers=3)
    servers = TcpServer(office.remote, 7), UdpServer(office.remote, 7)
    assert exchange(office.pc1.connect(remote, 7, 5000), DATA) == DATA
    assert ask(office.pc1.connect_udp(remote, 7, 5000)) == b"hello"
    office.pc1.ping(remote)
    assert [server.peers for server in servers] == [[(office.public[4], 5000)]] * 2


def test_nat64_gives_a_checksum_to_udp_that_has_none(lab, office):
    lab.weir(nat64(office, "2001:db8:64::/96"))
    UdpServer(office.remote, 7).socket.setsockopt(socket.SOL_SOCKET, SO_NO_CHECK, 1)
    capture = Capture(office.remote, "udp src port 7")
    assert ask(office.pc1.connect_udp("2001:db8:64::c633:6402", 7)) == b"hello"
    assert capture.wait()[0][UDP].chksum == 0
