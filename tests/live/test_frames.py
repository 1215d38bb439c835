"""Jumbo frames, VLANs, IP options and extension headers between Linux hosts."""

import socket

import pytest
from lab import FAMILIES, VIP, Capture, Site, TcpServer, UdpServer, endpoint, payload
from lab.network import send_wire_frames
from lab.relay import AccessPort
from lab.site import LAN, WAN
from lab.traffic import SO_NO_CHECK, ask, exchange
from scapy.all import IP, UDP, IPv6ExtHdrDestOpt

DATA = payload(500_000)
every_device = pytest.mark.parametrize("device", ["tap", "af_packet"])
every_family = pytest.mark.parametrize("family", FAMILIES)


@every_device
@every_family
def test_jumbo_frames(lab, device, family):
    site = Site(lab, device, mtu=9000)
    for host in (site.client, site.server):
        send_wire_frames(host)  # their size on the wire is the subject
    TcpServer(site.server, 7)
    site.weir(workers=3, echo=site.service(family, 7))
    captures = [Capture(host, f"dst host {host.ip[family]} and greater 9014")
                for host in (site.client, site.server)]
    assert exchange(site.client.connect(VIP[family], 7), DATA) == DATA
    assert [len(capture.wait()[0]) for capture in captures] == [9014, 9014]
    assert "8908 bytes from" in site.client.ping(VIP[family], "-M", "do", "-s", 8900)


@every_family
def test_a_frame_over_the_mtu_is_dropped_and_counted(lab, family):
    site = Site(lab, mtu=1800)
    weir = lab.weir({"ports": {"wan": {"mtu": 1500}}, "forwarding": True})
    site.client.udp(family).sendto(bytes(1600), (site.server.ip[family], 9))
    weir.wait_for_drop("over-mtu")


@every_device
@every_family
def test_two_vlans_on_one_device(lab, device, family):
    trunk = lab.network("trunk", "192.0.2.0/24", "2001:db8:9::/64", device)
    wan, lan = trunk.vlan("wan", 100, *WAN), trunk.vlan("lan", 200, *LAN)
    client, server = lab.host("client", wan, 2), lab.host("server", lan, 11)
    TcpServer(server, 7)
    weir = lab.weir({"services": {"echo": {"listen": endpoint(VIP[family], 7), "mode": "dnat",
                                           "backends": [endpoint(server.ip[family], 7)]}}}, 3)
    assert exchange(client.connect(VIP[family], 7), DATA) == DATA
    assert ask(lab.host("untagged", trunk, 2).connect(VIP[family], 7)) == b"hello"
    lab.host("lost", trunk, 3, AccessPort(300)).udp(family).sendto(b"hello", (VIP[family], 7))
    weir.wait_for_drop("unknown-vlan")


def test_ipv4_options_pass(lab):
    site = Site(lab)
    TcpServer(site.server, 7)
    site.weir(workers=3, echo=site.service(4, 7))
    capture = Capture(site.server, "tcp dst port 7 and greater 1000")
    connection = site.client.connect(VIP[4], 7)
    connection.setsockopt(socket.SOL_IP, socket.IP_OPTIONS, b"\x01" * 8)
    assert exchange(connection, DATA) == DATA
    assert capture.wait()[0][IP].ihl == 7


@pytest.mark.parametrize("to_family", FAMILIES)
def test_ipv6_extension_headers_pass_or_are_left_behind_for_ipv4(lab, to_family):
    site = Site(lab)
    UdpServer(site.server, 7)
    site.weir(workers=3, echo=site.service(6, 7, to_family=to_family, protocol="udp"))
    capture = Capture(site.server, "udp or ip6 proto 60")
    flow = site.client.connect_udp(VIP[6], 7)
    flow.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_DSTOPTS, bytes([0, 0, 1, 4, 0, 0, 0, 0]))
    assert ask(flow) == b"hello"
    assert (IPv6ExtHdrDestOpt in capture.wait()[0]) == (to_family == 6)


def test_a_zero_udp_checksum_stays_zero(lab):
    site = Site(lab)
    UdpServer(site.server, 7)
    site.weir(echo=site.service(4, 7, protocol="udp"))
    capture = Capture(site.server, "udp dst port 7")
    flow = site.client.connect_udp(VIP[4], 7)
    flow.setsockopt(socket.SOL_SOCKET, SO_NO_CHECK, 1)
    assert ask(flow) == b"hello"
    assert capture.wait()[0][UDP].chksum == 0
