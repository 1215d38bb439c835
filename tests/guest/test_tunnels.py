"""IPIP and GUE against a Linux backend, which is a guest because it needs the tunnel modules."""

import itertools

import pytest

from lab import FAMILIES, VIP, endpoint, payload
from lab.guest import Guest, Nic
from lab.site import LAN, WAN
from lab.traffic import ask, exchange

WAYS = list(itertools.product(("ipip", "gue"), FAMILIES, FAMILIES))
FIRST_PORT = 7000

# As docs/balancer.md has it.
BACKEND = f"""
ip address add {VIP[4]} dev lo
ip address add {VIP[6]} dev lo
ip link set tunl0 up
ip link set sit0 up
ip link add tunnel6 up type ip6tnl external
ip fou add port 6080 gue
ip fou add port 6080 gue -6
for setting in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$setting; done
"""

# Greets with the client's address and then echoes, on each ADDRESS,PORT that it is given.
SERVER = """
import socket, sys, threading

def stream(listener):
    connection, peer = listener.accept()
    connection.sendall(peer[0].encode())
    while data := connection.recv(65536):
        connection.sendall(data)
    connection.close()

def datagrams(listener):
    while True:
        listener.sendto(*listener.recvfrom(65536))

for address, port in (word.split(",") for word in sys.argv[1:]):
    for kind, serve in ((socket.SOCK_STREAM, stream), (socket.SOCK_DGRAM, datagrams)):
        listener = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
        listener.bind((address, int(port)))
        if serve is stream:
            listener.listen()
        threading.Thread(target=serve, args=[listener]).start()
print("listening", flush=True)
"""


def boot_backend(lab, networks):
    guest = Guest(lab, [Nic(network) for network in networks])
    guest.modprobe("virtio_net", "ipip", "sit", "ip6_tunnel", "fou", "fou6")
    lines = ["echo 0 >/proc/sys/net/ipv6/conf/all/accept_dad", "ip link set lo up"]
    for number, network in enumerate(networks):
        name, (ipv4, ipv6) = guest.interface(number), network.addresses(11)
        lines += [f"echo 0 >/proc/sys/net/ipv6/conf/{name}/accept_dad", f"ip link set {name} up",
                  f"ip address add {ipv4} dev {name}", f"ip address add {ipv6} dev {name} nodad"]
    guest.shell("\n".join(lines) + BACKEND)
    places = [f"{VIP[inner]},{port}" for port, (_, inner, _) in enumerate(WAYS, FIRST_PORT)]
    guest.spawn("python3", "-IS", "-c", SERVER, *places).wait_for_output("listening")


class Machine:
    def __init__(self, lab):
        wan, lan = lab.network("wan", *WAN), lab.network("lan", *LAN)
        boot_backend(lab, [wan, lan])
        lab.weir({"services": {
            f"{protocol}{port}": {"listen": endpoint(VIP[inner], port), "protocol": protocol,
                                  "mode": mode, "backends": [lan.address(outer, 11)]}
            for port, (mode, inner, outer) in enumerate(WAYS, FIRST_PORT)
            for protocol in ("tcp", "udp")}}, workers=3)
        self.client = lab.host("client", wan, 2)


@pytest.mark.parametrize("mode, inner, outer", WAYS)
def test_linux_unwraps_full_sized_packets_and_answers_the_client(machine, mode, inner, outer):
    port, data = FIRST_PORT + WAYS.index((mode, inner, outer)), payload(60_000)
    client = machine.client
    # The client must learn each tunnel's MTU afresh.
    client.run("ip", f"-{inner}", "route", "flush", "cache")
    assert exchange(client.connect(VIP[inner], port), data) == client.ip[inner].encode() + data
    for size in (10, 4000):
        assert ask(client.connect_udp(VIP[inner], port), data[:size]) == data[:size]
