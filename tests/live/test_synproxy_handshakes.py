"""The SYN proxy's two handshakes, with Linux at both ends."""

import socket

import pytest
from lab import VIP, Capture, Site, TcpServer, payload, wait_for
from lab.relay import Filter, Wire, is_tcp, tcp_payload
from lab.traffic import accept, ask, echo, exchange, listen, read_all, tcp_options
from scapy.all import TCP

DATA = payload(100_000)
every_mode = pytest.mark.parametrize("mode", ["fullnat", "dnat"])
every_family = pytest.mark.parametrize("family", [4, 6])


def start(site, family=4, mode="fullnat", workers=3, **settings):
    return site.weir(workers, echo=site.service(family, 7, mode, synproxy="always", **settings))


@every_mode
@every_family
def test_both_ends_keep_every_option(lab, mode, family):
    site = Site(lab)
    site.client.sysctl({"ipv4.tcp_ecn": 1})
    listener = listen(site.server, 7)
    start(site, family, mode)
    for end in (site.client.connect(VIP[family], 7), accept(listener)):
        assert tcp_options(end) == {"sack", "timestamps", "wscale", "ecn"}
        assert end.getsockopt(socket.SOL_TCP, socket.TCP_MAXSEG) == {4: 1448, 6: 1428}[family]


def test_neither_end_is_offered_a_larger_mss_than_the_other_has(lab):
    site = Site(lab)
    listener = listen(site.server, 7)
    listener.setsockopt(socket.SOL_TCP, socket.TCP_MAXSEG, 1100)
    site.client.configure(f"route replace default via {site.wan.address(4, 1)} advmss 1300")
    capture = Capture(site.server, "dst port 7 and tcp[tcpflags] = tcp-syn")
    start(site, workers=1)  # each worker learns from its own first connection
    for _ in range(2):
        client, _ = site.client.connect(VIP[4], 7), accept(listener)
    assert client.getsockopt(socket.SOL_TCP, socket.TCP_MAXSEG) == 1100 - 12
    assert 536 < dict(capture.wait()[0][TCP].options)["MSS"] <= 1300


@every_mode
@every_family
def test_the_server_may_speak_first(lab, mode, family):
    site = Site(lab)
    TcpServer(site.server, 7, lambda peer: (peer.send(b"220 ready"), echo(peer)))
    start(site, family, mode)
    connection = site.client.connect(VIP[family], 7)
    assert connection.recv(100) == b"220 ready"
    assert exchange(connection, DATA) == DATA


class FaultyWire(Wire):
    """Loses or repeats the first segment with these flags in one direction."""

    def __init__(self, outbound, flags, copies):
        self.outbound, self.flags, self.copies = outbound, flags, copies
        self.happened = False

    def carry(self, frame, outbound):
        if self.happened or outbound != self.outbound or not is_tcp(frame, self.flags):
            return [frame]
        self.happened = True
        return [frame] * self.copies


@pytest.mark.parametrize("copies", [0, 3], ids=["lost", "repeated"])
@pytest.mark.parametrize("link, outbound, flags", [
    pytest.param("client_wire", True, "S", id="client's SYN"),
    pytest.param("client_wire", False, "SA", id="cookie"),
    pytest.param("client_wire", True, "A", id="client's ACK"),
    pytest.param("client_wire", True, "PA", id="first data"),
    pytest.param("server_wire", False, "S", id="SYN to the backend"),
    pytest.param("server_wire", True, "SA", id="backend's SYN-ACK"),
    pytest.param("server_wire", False, "A", id="ACK to the backend"),
])
def test_any_handshake_packet_may_be(lab, link, outbound, flags, copies):
    wire = FaultyWire(outbound, flags, copies)
    site = Site(lab, **{link: wire})
    server = TcpServer(site.server, 7)
    start(site)
    assert exchange(site.client.connect(VIP[4], 7), DATA) == DATA
    assert wire.happened and len(server.peers) == 1


def test_a_server_that_speaks_first_survives_a_lost_ack_from_weir(lab):
    wire = FaultyWire(False, "A", 0)
    site = Site(lab, server_wire=wire)
    TcpServer(site.server, 7, lambda peer: peer.send(b"220 ready"))
    start(site)
    assert read_all(site.client.connect(VIP[4], 7)) == b"220 ready"
    assert wire.happened


def test_data_that_overtakes_the_handshake_loses_no_byte(lab):
    wire = Filter()
    site = Site(lab, client_wire=wire)
    TcpServer(site.server, 7)
    weir = start(site)
    wire.loses = lambda frame, outbound: outbound and is_tcp(frame) and not (
        is_tcp(frame, "S") or tcp_payload(frame) == b"second")
    connection = site.client.connect(VIP[4], 7)
    connection.setsockopt(socket.SOL_TCP, socket.TCP_NODELAY, 1)
    connection.send(b"1")
    connection.send(b"second")
    weir.wait_for_drop("bad-cookie")
    wire.loses = lambda frame, outbound: False
    assert exchange(connection, b"third") == b"1secondthird"


def test_the_first_data_waits_for_a_slow_backend_and_needs_no_retransmission(lab):
    wire, seen = Filter(), []
    wire.loses = lambda frame, outbound: (
        outbound and is_tcp(frame, "PA") and (seen.append(frame) or len(seen) > 1))
    site = Site(lab, client_wire=wire, server_wire=(slow := FaultyWire(True, "SA", 0)))
    TcpServer(site.server, 7)
    start(site)
    assert ask(site.client.connect(VIP[4], 7)) == b"hello"
    assert slow.happened and seen


def test_a_client_that_closes_at_once_is_still_heard(lab):
    site = Site(lab, server_wire=(slow := FaultyWire(True, "SA", 0)))
    listener = listen(site.server, 7)
    start(site)
    with site.client.connect(VIP[4], 7) as connection:
        connection.send(b"hello")
    assert read_all(accept(listener)) == b"hello"
    assert slow.happened


def test_a_fast_open_client_falls_back(lab):
    site = Site(lab)
    # The client puts data in its SYN without waiting for a cookie, and the server would take it.
    site.client.sysctl({"ipv4.tcp_fastopen": 0x5})
    site.server.sysctl({"ipv4.tcp_fastopen": 0x602})
    TcpServer(site.server, 7)
    start(site)
    capture = Capture(site.client, "tcp[tcpflags] = tcp-syn")
    connection = site.client.bound(socket.SOCK_STREAM, site.client.ip[4])
    connection.sendto(b"early", socket.MSG_FASTOPEN, (VIP[4], 7))
    assert exchange(connection, DATA) == b"early" + DATA
    assert bytes(capture.wait()[0][TCP].payload) == b"early"


def test_an_mptcp_client_falls_back(lab):
    site = Site(lab)
    try:
        connection = site.client.bound(socket.SOCK_STREAM, "0.0.0.0", 0, socket.IPPROTO_MPTCP)
    except OSError as error:
        pytest.skip(f"this kernel has no MPTCP: {error}")
    TcpServer(site.server, 7)
    start(site)
    connection.connect((VIP[4], 7))
    assert exchange(connection, DATA) == DATA
    assert site.client.counter("MPTcpExtMPCapableFallbackSYNACK") == 1


def silence(host):
    host.nft("table inet silent { chain in { type filter hook input priority 0; "
             "tcp dport 7 drop; }; }")


@every_mode
@pytest.mark.parametrize("fault", ["refuses", "is silent"])
def test_a_backend_is_passed_over_if_it(lab, mode, fault):
    site = Site(lab, servers=2)
    if fault == "is silent":
        silence(site.servers[0])
    TcpServer(site.servers[1], 7)
    capture = Capture(site.servers[0], "tcp dst port 7")
    start(site, mode=mode, scheduler="round-robin")
    connections = [site.client.connect(VIP[4], 7) for _ in range(8)]
    assert [exchange(connection, DATA) for connection in connections] == [DATA] * 8
    assert capture.wait()[0][TCP].flags.S


@every_family
@pytest.mark.parametrize("fault", ["refuse", "are silent"])
def test_the_client_is_reset_if_all_backends(lab, family, fault):
    site = Site(lab, servers=2)
    for server in site.servers * (fault == "are silent"):
        silence(server)
    weir = start(site, family)
    with pytest.raises(ConnectionResetError):
        ask(site.client.connect(VIP[family], 7))
    wait_for(lambda: weir.stats()["packets"]["held"] == 0, "the held data to be let go")


@every_mode
def test_a_tuple_is_reopened_with_fresh_offsets(lab, mode):
    site = Site(lab)
    TcpServer(site.server, 7, lambda peer: peer.sendall(DATA))
    start(site, mode=mode)
    for _ in range(5):
        with site.client.connect(VIP[4], 7, source_port=4000) as connection:
            assert read_all(connection) == DATA
        wait_for(lambda: not site.client.run("ss", "-Htn"), "the client's socket to close")
