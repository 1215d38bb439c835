"""A client stays with its backend, whichever workers its connections fall to."""

from scapy.all import TCP

from lab import VIP
from lab.stage import BACKENDS, CLIENT, Call, flags_of, ip, service


def sticky(family=4, backends=4, persistence="60s", **settings):
    return service(family, backends=backends, scheduler="round-robin", persistence=persistence,
                   timeouts={"tcp-syn-sent": "1s"}, reset_on_timeout=False, **settings)


def backends_of(stage, *sources, ports=range(1, 13)):
    """Where the SYNs go that these clients send all at once."""
    syns = [ip(source, VIP[6 if ":" in source else 4]) / TCP(sport=port, dport=80)
            for source in sources for port in ports]
    sent = stage.send(*syns, gap_ms=0)
    assert flags_of(sent) == ["S"] * len(syns)
    return {packet.payload.dst for packet in sent}


def test_each_client_has_one_backend_and_clients_are_spread(start):
    stage = start(web=sticky())
    chosen = [backends_of(stage, f"192.0.2.{host}") for host in range(1, 13)]
    assert {len(each) for each in chosen} == {1}
    assert set.union(*chosen) == set(BACKENDS[4])
    assert stage.finish().stats["flows"]["persistent_clients"] == 12


def test_a_prefix_counts_as_one_client(start):
    prefixes = {"timeout": "60s", "ipv4-prefix": 24, "ipv6-prefix": 48}
    stage = start(web4=sticky(4, persistence=prefixes), web6=sticky(6, persistence=prefixes))
    assert len(backends_of(stage, "192.0.2.1", "192.0.2.130", "192.0.2.255")) == 1
    assert len(backends_of(stage, "2001:db8:c::1", "2001:db8:c:ffff::2")) == 1
    backends_of(stage, "192.0.3.1", "2001:db8:d::1")
    assert stage.finish().stats["flows"]["persistent_clients"] == 4


def test_the_timeout_runs_from_the_end_of_the_last_flow(start):
    stage = start(web=sticky())
    call = Call(stage).open()
    first = {call.server.here[0]}
    stage.wait(600)
    assert backends_of(stage, CLIENT[4]) == first
    call.up("R")
    stage.wait(10 + 55)
    assert backends_of(stage, CLIENT[4]) == first
    stage.wait(1 + 65)
    assert backends_of(stage, CLIENT[4]) != first


def test_clients_are_forgotten_when_their_time_is_up(start):
    stage = start(web=sticky())
    backends_of(stage, *(f"192.0.2.{host}" for host in range(1, 101)), ports=[1])
    stage.wait(120)
    assert stage.finish().stats["flows"]["persistent_clients"] == 0


def test_it_holds_through_the_syn_proxy_and_across_the_ports_of_a_range(start):
    stage = start(web=sticky(port="80-89", synproxy="always"))
    calls = [Call(stage, port=port, source_port=port).open() for port in range(80, 86)]
    assert len({call.server.here for call in calls}) == 1


def test_a_client_whose_backend_is_full_is_refused_rather_than_moved(start):
    stage = start(web=sticky(backends=[{"address": address, "max-connections": 1}
                                       for address in BACKENDS[4]]))
    Call(stage).open()
    assert flags_of(Call(stage, source_port=2).up("S")) == ["RA"]
    Call(stage, source="192.0.2.8").open().talk()
