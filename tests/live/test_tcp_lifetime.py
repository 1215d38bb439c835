"""How TCP flows begin again, time out and survive forgery, as Linux sees it."""

import socket
import time

import pytest
from lab import VIP, Capture, Site, TcpServer, wait_for
from lab.relay import Filter, is_tcp
from lab.traffic import accept, ask, listen, read_all, readable, tcp_options
from scapy.all import IP, TCP, IPv6

every_mode = pytest.mark.parametrize("mode", ["fullnat", "dnat"])
every_family = pytest.mark.parametrize("family", [4, 6])


@every_family
@pytest.mark.parametrize("timestamps", [1, 0])
def test_a_port_that_the_backend_holds_in_time_wait_connects_at_the_first_syn(
        lab, family, timestamps):
    site = Site(lab)
    clients = [site.client, lab.host("other", site.wan, 3)]
    server = TcpServer(site.server, 80, lambda peer: peer.send(b"bye"))
    site.pools[f"local{family}"]["ports"] = "2000-2000"
    site.weir(web=site.service(family, 80))
    for client in clients * 10:
        client.sysctl({"ipv4.tcp_timestamps": timestamps})
        with client.connect(VIP[family], 80) as connection:
            assert ("timestamps" in tcp_options(connection)) == bool(timestamps)
            assert read_all(connection) == b"bye"
        wait_for(lambda: site.server.run("ss", "-Htn", "state", "time-wait"), "TIME_WAIT")
    assert server.peers == [(site.local[family], 2000)] * 20
    assert [client.counter("TcpExtTCPSynRetrans") for client in clients] == [0, 0]


@every_mode
def test_a_client_reuses_its_port_at_the_first_syn(lab, mode):
    site = Site(lab)
    TcpServer(site.server, 80, lambda peer: peer.send(b"bye"))
    site.weir(workers=3, web=site.service(4, 80, mode))
    for _ in range(10):
        with site.client.connect(VIP[4], 80, source_port=4000) as connection:
            assert read_all(connection) == b"bye"
        wait_for(lambda: not site.client.run("ss", "-Htn"), "the client's socket to close")
    assert site.client.counter("TcpExtTCPSynRetrans") == 0


@every_mode
@every_family
@pytest.mark.parametrize("synproxy", ["off", "always"])
def test_an_idle_connection_is_reset_at_both_ends(lab, mode, family, synproxy):
    site = Site(lab)
    listener = listen(site.server, 80)
    site.weir(workers=3, web=site.service(family, 80, mode, synproxy=synproxy,
                                          timeouts={"tcp-established": "1s"}))
    client = site.client.connect(VIP[family], 80)
    client.send(b"question")
    server = accept(listener)
    server.send(b"answer")
    assert (server.recv(10), client.recv(10)) == (b"question", b"answer")
    for end in (client, server):
        with pytest.raises(ConnectionResetError):
            end.recv(1)


def test_without_resets_an_idle_connection_learns_of_its_end_when_it_next_writes(lab):
    site = Site(lab)
    TcpServer(site.server, 80)
    weir = site.weir(web=site.service(4, 80, reset_on_timeout=False,
                                      timeouts={"tcp-established": "1s"}))
    connection = site.client.connect(VIP[4], 80)
    assert ask(connection) == b"hello"
    wait_for(lambda: not weir.flows(), "the flow to expire")
    assert not readable(connection)
    with pytest.raises(ConnectionResetError):
        ask(connection)


def test_keep_alives_hold_a_flow_open(lab):
    site = Site(lab)
    TcpServer(site.server, 80)
    site.weir(web=site.service(4, 80, timeouts={"tcp-established": "3s"}))
    kept = site.client.connect(VIP[4], 80)
    kept.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    kept.setsockopt(socket.SOL_TCP, socket.TCP_KEEPIDLE, 1)
    kept.setsockopt(socket.SOL_TCP, socket.TCP_KEEPINTVL, 1)
    time.sleep(1)
    with pytest.raises(ConnectionResetError):
        site.client.connect(VIP[4], 80).recv(1)
    assert ask(kept) == b"hello"


@every_mode
def test_a_half_open_flow_is_reset_at_both_ends(lab, mode):
    wire = Filter()
    wire.loses = lambda frame, outbound: not outbound and is_tcp(frame, "SA")
    site = Site(lab, client_wire=wire)
    listen(site.server, 80)
    # Neither end repeats itself for long enough to keep the flow alive.
    site.weir(web=site.service(4, 80, mode, timeouts={"tcp-syn-received": "500ms"}))
    with pytest.raises(ConnectionRefusedError):
        site.client.connect(VIP[4], 80)
    wait_for(lambda: not site.server.run("ss", "-Htn", "state", "syn-recv"), "the server's reset")


def test_a_client_is_reset_when_the_backend_never_answers(lab):
    wire = Filter()
    wire.loses = lambda frame, outbound: is_tcp(frame)
    site = Site(lab, server_wire=wire)
    site.weir(web=site.service(4, 80, timeouts={"tcp-syn-sent": "500ms"}))
    with pytest.raises(ConnectionRefusedError):
        site.client.connect(VIP[4], 80)


@every_mode
@every_family
def test_a_blind_reset_or_syn_does_not_end_a_flow(lab, mode, family):
    site = Site(lab)
    TcpServer(site.server, 80)
    weir = site.weir(workers=3, web=site.service(family, 80, mode))
    capture = Capture(site.client, "tcp dst port 80")
    connection = site.client.connect(VIP[family], 80, source_port=4000)
    assert ask(connection) == b"hello"
    far_off = (capture.wait()[0][TCP].seq + 2**30) % 2**32
    header = (IP if family == 4 else IPv6)(src=site.client.ip[family], dst=VIP[family])
    for flags in ("R", "S", "R"):
        forged = header / TCP(sport=4000, dport=80, seq=far_off, flags=flags)
        site.client.inject(bytes(forged), VIP[family])
        assert ask(connection) == b"hello"
    weir.wait_for_drop("tcp-bad-reset", 2)
    assert ["established" in flow["state"] for flow in weir.flows()] == [True]


@pytest.mark.parametrize("closer", ["client", "server"])
def test_a_real_reset_passes_and_selects_the_short_timeout(lab, closer):
    site = Site(lab)
    listener = listen(site.server, 80)
    weir = site.weir(workers=3, web=site.service(4, 80, timeouts={"tcp-close": "200ms"}))
    ends = {"client": site.client.connect(VIP[4], 80), "server": accept(listener)}
    aborting = ends.pop(closer)
    [other] = ends.values()
    other.send(b"never read, so that closing resets")
    wait_for(lambda: readable(aborting), "the data")
    aborting.close()
    with pytest.raises(ConnectionResetError):
        other.recv(1)
    wait_for(lambda: not weir.flows(), "the flow to expire")
