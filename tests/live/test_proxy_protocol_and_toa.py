"""The client's address under FULLNAT, as real servers read it."""

import itertools
import socket
import struct

import pytest
from scapy.all import TCP

from lab import FAMILIES, VIP, Capture, Site, TcpServer, endpoint, nginx, payload, wait_for
from lab.relay import Lossy, datagram, is_tcp, tcp_payload
from lab.traffic import echo, exchange, read_all

NGINX, HAPROXY, RELAY, GREETER, ECHO = 80, 81, 82, 83, 7
METHODS = {NGINX: ["proxy-v1", "proxy-v2"], HAPROXY: ["proxy-v1", "proxy-v2"],
           RELAY: ["proxy-v1", "proxy-v2"], ECHO: ["toa"]}
SERVICES = [(server, method, synproxy) for server, methods in METHODS.items()
            for method in methods for synproxy in ("off", "always")]
GREETING = b"220 ready\r\n"
HAPROXY_CONF = f"""
global
    nbthread 1
    maxconn 100
defaults
    timeout connect 20s
    timeout client 60s
    timeout server 60s
frontend web
    mode http
    bind :::{HAPROXY} v4v6 accept-proxy
    http-request return status 200 content-type text/plain lf-string "%ci %cp %fi %fp"
listen relay
    bind :::{RELAY} v4v6 accept-proxy
    server greeter 127.0.0.1:{GREETER}
"""
NGINX_LOCATION = ('location = /who { return 200 "$proxy_protocol_addr $proxy_protocol_port '
                  '$proxy_protocol_server_addr $proxy_protocol_server_port"; }')

pytestmark = pytest.mark.parametrize("synproxy", ["off", "always"])
each_version = pytest.mark.parametrize("method", ["proxy-v1", "proxy-v2"])


class HeaderDropper(Lossy):
    """Also loses the first header of every other connection, and repeats all the others."""

    def __init__(self):
        super().__init__(loss=0.01)
        self.connections = {}

    def carry(self, frame, outbound):
        if not (is_tcp(frame) and tcp_payload(frame).startswith((b"PROXY ", b"\r\n\r\n\0"))):
            return super().carry(frame, outbound)
        key = datagram(frame).body[:8]
        first = key not in self.connections
        eaten = first and self.connections.setdefault(key, len(self.connections) % 2 == 0)
        self.fates["header lost" if eaten else "header repeated"] += 1
        return [] if eaten else [frame, frame]


def port_of(*service):
    return 1000 + SERVICES.index(service)


def greet(connection):
    connection.sendall(GREETING)
    echo(connection)


@pytest.fixture(scope="module")
def site(module_lab):
    wire = HeaderDropper()
    site = Site(module_lab, server_wire=wire)
    site.wire, server = wire, site.server
    site.client.hurry_retransmissions(site.wan)
    server.hurry_retransmissions(site.lan)
    nginx(server, listen="proxy_protocol", extra=NGINX_LOCATION)
    TcpServer(server, GREETER, greet)
    site.echo = TcpServer(server, ECHO)
    (server.directory / "haproxy.cfg").write_text(HAPROXY_CONF)
    server.spawn("haproxy", "-db", "-f", server.directory / "haproxy.cfg")
    server.wait_for_listener(RELAY)
    site.weir(3, **{
        f"s{family}-{port_of(*each)}": site.service(family, port_of(*each), to_port=each[0],
                                                    client_address=each[1], synproxy=each[2])
        for family, each in itertools.product(FAMILIES, SERVICES)})
    return site


@each_version
@pytest.mark.parametrize("server", [NGINX, HAPROXY], ids=["nginx", "haproxy"])
def test_the_server_learns_both_ends_though_headers_are_lost_and_repeated(site, server, method,
                                                                          synproxy):
    port, before = port_of(server, method, synproxy), site.wire.fates.copy()
    for family in FAMILIES:
        with site.client.connect(VIP[family], port) as connection:
            connection.sendall(
                f"GET /who HTTP/1.0\r\nHost: {endpoint(VIP[family], port)}\r\n\r\n".encode())
            assert read_all(connection).split(b"\r\n\r\n")[1].decode().split() == [
                site.client.ip[family], str(connection.getsockname()[1]), VIP[family], str(port)]
    assert {"header lost", "header repeated"} <= set(site.wire.fates - before)


@each_version
def test_a_server_may_speak_first_and_the_stream_gains_no_byte(site, method, synproxy):
    data = payload(100_000)
    for family in FAMILIES:
        connection = site.client.connect(VIP[family], port_of(RELAY, method, synproxy))
        assert connection.recv(100) == GREETING
        assert exchange(connection, data) == data


def completing(capture, peer):
    """The segment that completes the server's handshake."""
    return next((packet for packet in capture.packets()
                 if (packet.payload.src, packet.sport) == peer and not packet[TCP].flags.S), None)


def test_linux_takes_segments_with_toa_and_none_exceeds_the_mtu(site, synproxy):
    data = payload(50_000)
    capture = Capture(site.server, f"tcp dst port {ECHO}")
    for family, kind in zip(FAMILIES, (socket.AF_INET, socket.AF_INET6)):
        connection = site.client.connect(VIP[family], port_of(ECHO, "toa", synproxy))
        toa = (254, struct.pack("!H", connection.getsockname()[1])
               + socket.inet_pton(kind, site.client.ip[family]))
        assert exchange(connection, data) == data
        first = wait_for(lambda: completing(capture, site.echo.peers[-1]), "the capture")
        assert toa in first[TCP].options
    marked = [packet for packet in capture.stop() if 254 in dict(packet[TCP].options)]
    assert max(len(packet.payload) for packet in marked) == 1500
