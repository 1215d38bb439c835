"""af_packet ports on virtio cards that Linux drives, with the offloads that it gives them."""

import json
import socket
import struct

import pytest

from lab import FAMILIES, VIP, TcpServer, endpoint, payload
from lab.guest import PATIENCE, Guest, Nic
from lab.guest_weir import GuestWeir
from lab.site import LAN, WAN
from lab.traffic import exchange

UDP_SEGMENT = 103
DATA = payload(1_000_001)


class Machine:
    def __init__(self, lab):
        wan, lan = lab.network("wan", *WAN, None), lab.network("lan", *LAN, None)
        self.client, self.server = lab.host("client", wan, 2), lab.host("server", lan, 11)
        self.guest = Guest(lab, [Nic(wan), Nic(lan)])
        self.guest.modprobe("virtio_net")
        self.cards = [self.guest.interface(number) for number in range(2)]
        self.weir = GuestWeir(self.guest)
        self.weir.write({
            "workers": [1],
            "memory": {"hugepages": "off", "flows": 1000},
            "ports": {network.name: {"device": f"af_packet:{card}", "host-interface": "none",
                                     "addresses": network.addresses(1)}
                      for network, card in zip((wan, lan), self.cards)},
            "pools": {"local": {"addresses": [lan.address(each, 100) for each in FAMILIES]}},
            "services": {f"{protocol}{each}": {"listen": endpoint(VIP[each], 7), "pool": "local",
                                               "protocol": protocol,
                                               "backends": [endpoint(self.server.ip[each], 7)]}
                         for each in FAMILIES for protocol in ("tcp", "udp")},
        })
        TcpServer(self.server, 7)
        self.datagrams = self.server.bound(socket.SOCK_DGRAM, "::", 7)

    def frames(self):
        """That the first card has received and the second has sent."""
        wan, lan = (json.loads(self.guest.run("ip", "-j", "-s", "link", "show", card))[0]["stats64"]
                    for card in self.cards)
        return wan["rx"]["packets"], lan["tx"]["packets"]


@pytest.fixture(scope="module")
def running(machine):
    with machine.weir.running():
        yield machine


@pytest.mark.parametrize("family", FAMILIES)
def test_large_frames_of_tcp_come_and_leave(running, family):
    connection = running.client.connect(VIP[family], 7)
    connection.settimeout(PATIENCE)
    assert exchange(connection, DATA) == DATA
    ports = {port["name"]: port["counters"] for port in running.weir.ctl("ports")["ports"]}
    assert ports["wan"]["tx_errors"] == ports["lan"]["tx_errors"] == 0
    came, left = running.frames()
    assert came < ports["wan"]["rx_packets"] and left < ports["lan"]["tx_packets"]


@pytest.mark.parametrize("family", FAMILIES)
def test_datagrams_that_were_sent_as_one_frame(running, family):
    size, data = 1201, payload(40_000)
    wanted = [data[start:start + size] for start in range(0, len(data), size)]
    sender = running.client.connect_udp(VIP[family], 7)
    sender.send(b"first")
    assert running.datagrams.recv(1 << 16) == b"first"
    sender.sendmsg([data], [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", size))])
    assert sorted(running.datagrams.recv(1 << 16) for _ in wanted) == sorted(wanted)
