"""Who may receive which bytes, once weir or an end has forgotten a connection."""

import pytest
from scapy.all import ICMP, TCP

from lab import VIP
from lab.daemon import merged
from lab.gateway_fixture import EVERY_MODE, NAT64, PATHS, PORTS, REMOTE, office, outward, segment
from lab.packets import Leg, udp
from lab.rows import Path, check, dropped
from lab.scripted_tcp import (BACKENDS, CLIENT, LINUX, LOCAL, Connection, End, data_of, datagram,
                              flags_of, ip, options_of, serial, service, source_of, target_of)

ONE_PORT = {"pools": {"local": {"ports": "5000-5000"}}}
FORGED = b"PROXY TCP4 127.0.0.1 127.0.0.1 1 1\r\n"
SYNPROXY = pytest.mark.parametrize("synproxy", ["off", "always"])


def old_socket():
    """What a backend holds of a connection that weir has forgotten."""
    end = End((BACKENDS[4][0], 8080), (LOCAL[4], 5000), 3_000_000_000, 77, LINUX)
    end.ack = 2_000_000_000
    return end


def to_client(conn, packets):
    return [each for each in packets if each.payload.dst == conn.client.here[0]]


@pytest.mark.parametrize("method", ["none", "proxy-v2", "toa"])
@pytest.mark.parametrize("history", ["S", "S R", "S S2"])
def test_a_client_in_its_handshake_gets_nothing_of_an_old_connection(start, method, history):
    conn = Connection(start(ONE_PORT, web=service(client_address=method)))
    conn.reach()
    if "R" in history:
        conn.up("R")
    if "S2" in history:
        conn.weir.send(conn.client.segment("S", seq=12345))
    old = old_socket()
    for flags, data in (("PA", b"secret"), ("A", b""), ("FA", b""), ("SA", b"")):
        sent = conn.weir.send(old.segment(flags, data, seq=old.seq))
        assert to_client(conn, sent) == []
        assert (sent[0][TCP].flags, sent[0].seq, target_of(sent[0])) == ("R", old.ack, old.here)
    assert conn.weir.send(old.segment("RA")) == []


@pytest.mark.parametrize("mode", ["fullnat", "dnat"])
def test_weir_clears_the_old_socket_and_asks_again_at_once(start, mode):
    conn = Connection(start(web=service(mode=mode)))
    first = conn.reach()
    reset, again = conn.weir.send(conn.server.segment("A", seq=5, ack=2**31))
    assert (flags_of([reset, again]), reset.seq, again.seq) == (["R", "S"], 2**31, first.seq)
    assert options_of(again) == options_of(first)
    conn.down("SA"), conn.up("A"), conn.talk()


def test_a_backend_that_ignores_resets_is_not_asked_for_ever(start_alone):
    conn = Connection(start_alone(web=service()))
    conn.reach()
    stray = conn.server.segment("A", seq=5, ack=2**31)
    assert flags_of(conn.weir.send(*[stray] * 4)) == ["R", "S", "R", "S", "R", "R"]


@SYNPROXY
def test_late_packets_of_the_last_connection_do_not_reach_the_next(start, synproxy):
    conn = Connection(start(ONE_PORT, web=service(synproxy=synproxy))).open()
    old = old_socket()
    quote = ip(LOCAL[4], old.here[0]) / TCP(sport=5000, dport=8080, seq=old.ack) / b"secret"
    assert conn.weir.send(old.segment("PA", b"secret"),
                          ip("10.0.0.254", LOCAL[4]) / ICMP(type=11) / bytes(quote)) == []
    conn.talk()
    assert conn.weir.finish().drops == {"tcp-out-of-window": 2}


def test_an_inside_host_gets_nothing_of_the_connection_that_had_its_public_port():
    rows = []
    for name in ("snat4", "snat6", "per-destination", "nat64"):
        path = PATHS[name]
        rows += [path.row(segment("S", 1000)),
                 path.back.dropped(segment("RA", 9_000_000, 7_000_000), "tcp-bad-reset"),
                 path.back.row(segment("SA", 5000, 1001)),
                 path.back.dropped(segment("PA", 9_000_000, 7_000_000), "tcp-handshake"),
                 path.row(segment("A", 1001, 5001)),
                 path.back.dropped(segment("PA", 9_000_000, 7_000_000), "tcp-out-of-window")]
    check(EVERY_MODE, rows)


def ports_given(weir, clients):
    return [source_of(*weir.send(datagram((CLIENT[4], port), (VIP[4], 80))))[1]
            for port in clients]


def test_the_ports_of_expired_udp_flows_are_used_last(start):
    weir = start({"pools": {"local": {"ports": "5000-5011"}}},
                 dns=service(protocol="udp", timeouts={"udp": 10}))
    old = ports_given(weir, range(1, 9))
    weir.wait(30)
    new = ports_given(weir, range(101, 113))
    assert sorted(new[:4] + old) == list(range(5000, 5012))
    assert sorted(new[4:]) == sorted(old)


def test_the_ports_of_connections_that_timed_out_are_used_last(start):
    weir = start({"pools": {"local": {"ports": "5000-5007"}}},
                 web=service(timeouts={"tcp-established": 10}))
    old = {Connection(weir, source_port=port).open().server.there[1] for port in range(1, 7)}
    for port in (7, 8):
        Connection(weir, source_port=port).open().close()
    weir.wait(200)
    new = [Connection(weir, source_port=port).reach().sport for port in range(101, 109)]
    assert set(new[2:]) == old


def test_a_port_that_a_backend_still_sends_to_is_used_last(start):
    """As after a crash, when weir knows nothing of the old flows."""
    weir = start({"pools": {"local": {"ports": "5000-5007"}}}, dns=service(protocol="udp"))
    assert weir.send(*(datagram((BACKENDS[4][0], 8080), (LOCAL[4], port))
                       for port in range(5000, 5006))) == []
    assert sorted(ports_given(weir, (1, 2))) == [5006, 5007]


@pytest.mark.parametrize("mapping", ["endpoint-independent", "per-destination"])
def test_an_expired_public_port_goes_back_to_its_host_but_to_another_last(mapping):
    def host(address, public_port):
        return Path(Leg("lan", address, 4000, REMOTE[4], 7000),
                    outward().far.but(sport=public_port))

    check(office("4000-4001", mapping=mapping), [
        host("10.0.0.5", 4000).row(udp), 301.0, host("10.0.0.5", 4000).row(udp), 301.0,
        host("10.0.0.6", 4001).row(udp), host("10.0.0.7", 4000).row(udp)], arrangements=[{}])


def cookie_gap(segment):
    return serial(segment.ack - segment.seq)


def opened(conn):
    """Returns the distance between the numbers of a valid cookie at the backend."""
    syn = conn.reach()
    if flags_of(conn.down("SA")) == ["SA"]:
        conn.up("A")
    return serial(conn.server_isn - syn.seq)


def makes_a_cookie(segments, gap):
    return any(serial(cookie_gap(each) - gap + 3) <= 6 for each in segments)


@SYNPROXY
def test_no_segment_of_a_clients_passes_for_the_backends_cookie(start, synproxy):
    """Linux would open a connection for it if the first had gone, and read its data first."""
    conn = Connection(start(web=service(synproxy=synproxy, client_address="proxy-v2")))
    gap = opened(conn)
    first, answered = conn.client.seq, conn.client.ack
    conn.up("PA", b"request"), conn.down("PA", bytes(200)), conn.up("A")
    for ahead in (0, 20, 35, 100):
        for error in (-3, 0, 3):
            for flags, data in (("PA", FORGED), ("A", b""), ("FA", b"")):
                sent = conn.weir.send(conn.client.segment(
                    flags, data, seq=first - 28 + ahead, ack=answered + ahead + error))
                assert not makes_a_cookie(sent, gap)
                assert ahead >= 28 or not any(map(data_of, sent))


@SYNPROXY
def test_a_connection_whose_numbers_meet_the_cookie_loses_nothing(start_alone, synproxy):
    conn = Connection(start_alone(web=service(synproxy=synproxy, client_address="proxy-v2")))
    gap = opened(conn)
    conn.down("PA", bytes(28))
    for _ in range(3):
        [ack] = conn.up("A")
        assert ack.ack == conn.server.seq and 0 < serial(ack.seq - conn.server.ack) < 16
        [probe] = conn.up("A", seq=conn.client.seq - 1)
        assert 0 < serial(conn.server.ack - probe.seq) < 16
        [data] = conn.up("PA", b"ping")
        assert not makes_a_cookie([ack, probe, data], gap)
        conn.down("PA", b"pong")
    assert conn.server.stream[28:] == b"ping" * 3
    conn.wait(300)
    assert [each.seq for each in conn.up("A")] == [conn.server.ack]


def test_a_client_learns_nothing_that_would_make_a_cookie_on_the_next_connection(start_alone):
    weir = start_alone(ONE_PORT, web=service(client_address="proxy-v2"))
    shifts = set()
    for port in range(1, 5):
        conn = Connection(weir, source_port=port)
        shifts.add(serial(conn.reach().seq - conn.client.isn))
        [answer] = conn.down("SA")
        conn.server_isn += 2**24
        conn.up("S", seq=conn.client.isn)
        assert [each.seq for each in conn.down("SA")] == [answer.seq]
        conn.up("A"), conn.talk(), conn.up("R")
    assert len(shifts) == 4


@SYNPROXY
def test_toa_is_on_a_segment_that_would_pass_for_a_cookie(start_alone, synproxy):
    conn = Connection(start_alone(web=service(synproxy=synproxy, client_address="toa")),
                      server_options={"MSS": 1460}).open()
    conn.up("PA", bytes(100)), conn.down("PA", bytes(50))
    assert 254 not in options_of(*conn.up("A"))
    conn.down("PA", bytes(50))
    assert 254 in options_of(*conn.up("PA", b"who am I?"))


def test_a_reset_of_data_that_overtook_a_lost_header_does_not_end_the_connection(start_alone):
    conn = Connection(start_alone(web=service(client_address="proxy-v2")))
    conn.reach(), conn.down("SA")
    conn.weir.send(conn.client.segment("A"))
    assert conn.weir.send(conn.server.segment("R")) == []
    conn.wait(1)
    conn.talk()


def test_a_rule_for_everyone_serves_no_outsider():
    config = merged(office(**{"from": ["0.0.0.0/0", "::/0"]}),
                    {"nat64": {"v6only": {"out": "wan", "pool": "public"}}, "forwarding": True})
    check(config, [outward(4).row(udp), outward(6).row(udp), *(
        dropped(Leg("wan", src, 4000, dst, 7000), udp, "no-rule") for src, dst in (
            (REMOTE[6], "64:ff9b::c000:201"), (REMOTE[4], "192.0.2.1"),
            (REMOTE[6], "2001:db8:99::1")))])


def test_nor_one_on_another_uplink():
    config = merged(office(**{"from": ["0.0.0.0/0"]}), {
        "pools": {"second": {"addresses": ["10.0.1.16"]}},
        "snat": {"second": {"from": ["0.0.0.0/0"], "out": "dmz", "pool": "second"}}})
    check(config, [dropped(Leg("dmz", "10.0.1.9", 4000, REMOTE[4], 7000), udp, "no-rule")])


def test_a_rule_that_names_an_outside_prefix_serves_it():
    config = {**PORTS, "pools": {"public": {"addresses": ["198.51.100.18"]}}, "nat64": {
        "partner": {"from": ["::/0", "2001:db8:9::/48"], "out": "wan", "pool": "public"}}}
    partner = Path(NAT64.near.but(port="wan", src=REMOTE[6]), NAT64.far.but(sport=4000))
    check(config, [partner.row(udp),
                   dropped(partner.near.but(src="2001:db8:8::5"), udp, "no-rule")])


def test_no_nat_or_route_leads_to_a_link_local_address():
    legs = [NAT64.near.but(dst="64:ff9b::a9fe:101"), *(
        near.but(dst="169.254.1.1") for near in (
            PATHS["snat4"].near, PATHS["static4"].near, Leg("dmz", "10.0.1.9", 1, "", 2)))]
    private = Path(NAT64.near.but(dst="64:ff9b::c0a8:101"), NAT64.far.but(dst="192.168.1.1"))
    check(EVERY_MODE | {"forwarding": True},
          [*(dropped(leg, udp, "bad-address") for leg in legs), private.row(udp)])
