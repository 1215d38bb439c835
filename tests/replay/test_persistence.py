"""A client stays with its backend, whichever workers its connections fall to."""

from scapy.all import TCP

from lab import VIP
from lab.scripted_tcp import BACKENDS, CLIENT, Connection, flags_of, ip, service


def sticky(family=4, backends=4, persistence="60s", **settings):
    return service(family, backends=backends, scheduler="round-robin", persistence=persistence,
                   timeouts={"tcp-syn-sent": "1s"}, reset_on_timeout=False, **settings)


def backends_of(weir, *sources, ports=range(1, 13)):
    """Where the SYNs go that these clients send all at once."""
    syns = [ip(source, VIP[6 if ":" in source else 4]) / TCP(sport=port, dport=80)
            for source in sources for port in ports]
    sent = weir.send(*syns, gap_ms=0)
    assert flags_of(sent) == ["S"] * len(syns)
    return {packet.payload.dst for packet in sent}


def test_each_client_has_one_backend_and_clients_are_spread(start):
    weir = start(web=sticky())
    chosen = [backends_of(weir, f"192.0.2.{host}") for host in range(1, 13)]
    assert {len(each) for each in chosen} == {1}
    assert set.union(*chosen) == set(BACKENDS[4])
    assert weir.finish().stats["flows"]["persistent_clients"] == 12


def test_a_prefix_counts_as_one_client(start):
    prefixes = {"timeout": "60s", "ipv4-prefix": 24, "ipv6-prefix": 48}
    weir = start(web4=sticky(4, persistence=prefixes), web6=sticky(6, persistence=prefixes))
    assert len(backends_of(weir, "192.0.2.1", "192.0.2.130", "192.0.2.255")) == 1
    assert len(backends_of(weir, "2001:db8:c::1", "2001:db8:c:ffff::2")) == 1
    backends_of(weir, "192.0.3.1", "2001:db8:d::1")
    assert weir.finish().stats["flows"]["persistent_clients"] == 4


def test_the_timeout_runs_from_the_end_of_the_last_flow(start):
    weir = start(web=sticky())
    conn = Connection(weir).open()
    first = {conn.server.here[0]}
    weir.wait(600)
    assert backends_of(weir, CLIENT[4]) == first
    conn.up("R")
    weir.wait(10 + 55)
    assert backends_of(weir, CLIENT[4]) == first
    weir.wait(1 + 65)
    assert backends_of(weir, CLIENT[4]) != first


def test_clients_are_forgotten_when_their_time_is_up(start):
    weir = start(web=sticky())
    backends_of(weir, *(f"192.0.2.{host}" for host in range(1, 101)), ports=[1])
    weir.wait(120)
    assert weir.finish().stats["flows"]["persistent_clients"] == 0


def test_it_holds_through_the_syn_proxy_and_across_the_ports_of_a_range(start):
    weir = start(web=sticky(port="80-89", synproxy="always"))
    conns = [Connection(weir, port=port, source_port=port).open() for port in range(80, 86)]
    assert len({conn.server.here for conn in conns}) == 1


def test_a_client_whose_backend_is_full_is_refused_rather_than_moved(start):
    weir = start(web=sticky(backends=[{"address": address, "max-connections": 1}
                                      for address in BACKENDS[4]]))
    Connection(weir).open()
    assert flags_of(Connection(weir, source_port=2).up("S")) == ["RA"]
    Connection(weir, source="192.0.2.8").open().talk()
