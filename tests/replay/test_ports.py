"""Pools, host limits and a full table, with any number of workers."""

from collections import defaultdict
from functools import cache

import pytest

from lab.checksums import word
from lab.daemon import merged
from lab.gateway_fixture import (BACKEND, EVERY_MODE, PATHS, PORTS, REMOTE, SERVICE, handshake,
                                 office, outward, segment, services, towards)
from lab.packets import Leg, ping, pong, tcp, udp
from lab.replay import replay
from lab.rows import ARRANGEMENTS, Path, check, dropped, framed

MAPPINGS = ["endpoint-independent", "per-destination"]
LAYOUTS = [{}, {"workers": 3}, {"workers": 7, "spray": True, "burst": 64}]
OUT = outward()
TICK = dropped(Leg("wan", REMOTE[4], 1, "10.0.0.9", 1), udp, "no-rule")  # moves the clock on


def sources(frames):
    return [(frame[26:30], word(frame, 38 if frame[23] == 1 else 34)) for frame in frames]


@cache
def openings(leg, make, count):
    return [(leg.port, framed(make(leg.but(sport=20000 + n)))) for n in range(count)]


def test_a_free_port_is_preserved():
    rows = [outward(family, port).row(make) for family in (4, 6) for make in (udp, tcp, ping)
            for port in (1024, 4000, 4001, 65535)]
    check(office(), rows)
    check(office(mapping="per-destination"), rows, arrangements=ARRANGEMENTS[:2])


def test_a_replaced_port_is_random_and_keeps_its_parity():
    steps = [("lan", udp(OUT.near.but(sport=port))) for port in range(600, 640)]
    runs = [[port for _, port in sources(replay(office(), steps, seed=seed).frames["wan"])]
            for seed in (1, 2)]
    for ports in runs:
        assert [port % 2 for port in ports] == [0, 1] * 20
        assert min(ports) >= 1024 and max(ports) - min(ports) > 30000 and ports != sorted(ports)
    assert runs[0] != runs[1]


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_a_host_keeps_one_pool_address_and_hosts_share_them_evenly(mapping):
    legs = [OUT.near.but(src=f"10.0.0.{host}", sport=4000 + n, dst=f"203.0.113.{n + 1}")
            for host in range(8, 16) for n in range(3)]
    steps = [("lan", make(leg)) for leg in legs for make in (udp, tcp, ping)]
    config = office(addresses=["198.51.100.16/30", "2001:db8:1::16"], mapping=mapping)
    used = defaultdict(set)
    for workers in (1, 3):
        for (_, sent), left in zip(steps, replay(config, steps, workers=workers)["wan"],
                                   strict=True):
            used[sent.src].add(left["IP"].src)
    assert sorted(map(list, used.values())) == sorted(
        2 * [[f"198.51.100.{n}"] for n in range(16, 20)])


def test_a_host_whose_address_is_full_does_not_move_to_another():
    config = office("4000-4000", ["198.51.100.16", "198.51.100.17", "2001:db8:1::16"])
    result = replay(config, openings(OUT.near, udp, 2))
    assert (len(result["wan"]), result.drops) == (1, {"ports-exhausted": 1})


@pytest.mark.parametrize("make", [udp, ping])
@pytest.mark.parametrize("mapping", MAPPINGS)
def test_a_pool_is_used_to_exactly_its_last_port(mapping, make):
    steps = openings(OUT.near, make, 511)
    for options in LAYOUTS:
        result = replay(office("65035-65535", mapping=mapping), steps, gap=1e-6, **options)
        assert sorted(port for _, port in sources(result.frames["wan"])) == list(
            range(65035, 65536)), options
        assert result.drops == {"ports-exhausted": 10}
        assert result.stats["flows"]["ports_in_use"] == result.stats["flows"]["active"] == 501


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_a_full_pool_does_not_keep_another_from_its_last_ports(mapping):
    config = PORTS | {
        "memory": {"flows": 16384},
        "pools": {name: {"addresses": ["198.51.100.16"], "ports": ports}
                  for name, ports in (("a", "30000-34099"), ("b", "20000-24099"))},
        "snat": {name: {"from": [inside], "out": "wan", "pool": name, "mapping": mapping}
                 for name, inside in (("a", "10.0.0.0/26"), ("b", "10.0.0.64/26"))}}
    steps = [step for host, count in ((5, 4101), (70, 4080), (71, 20))
             for step in openings(OUT.near.but(src=f"10.0.0.{host}"), udp, count)]
    assert replay(config, steps, gap=1e-6, checksums=False).drops == {"ports-exhausted": 1}


def test_per_destination_pings_of_many_hosts_use_every_identifier():
    steps = [step for host in range(2, 12)
             for step in openings(OUT.near.but(src=f"10.0.0.{host}"), ping, 41)]
    result = replay(office("2000-2399", mapping="per-destination"), steps, workers=3)
    assert sorted(port for _, port in sources(result.frames["wan"])) == list(range(2000, 2400))
    assert result.drops == {"ports-exhausted": 10}


def test_full_nat_uses_every_address_and_port_towards_a_backend():
    path = PATHS["fullnat44"]
    config = PORTS | {"services": services("web", path, pool="local"), "pools": {
        "local": {"addresses": ["10.0.0.100-10.0.0.102"], "ports": "2000-2166"}}}
    for options in LAYOUTS:
        result = replay(config, openings(path.near, udp, 511), gap=1e-6, **options)
        assert len(set(sources(result.frames["lan"]))) == len(result["lan"]) == 501, options
        assert result.drops == {"ports-exhausted": 10}


def test_running_out_of_ports_refuses_only_the_new_flow():
    rows = []
    for name in ("snat4", "snat6", "per-destination", "nat64", "fullnat44", "fullnat66"):
        path = PATHS[name]
        late = path.near.but(sport=4001)
        rows += [*handshake(path), path.row(udp), dropped(late, tcp, "ports-exhausted"),
                 dropped(late, udp, "ports-exhausted"), path.back.row(udp),
                 path.back.row(segment("A", 5001, 1001))]
    check(EVERY_MODE, rows)


def test_replies_find_their_flow_from_any_worker():
    paths = [outward(4, port) for port in range(4000, 4024)]
    rows = [path.row(make) for path in paths for make in (udp, ping)]
    rows += [path.back.row(make) for path in paths for make in (udp, pong)]
    for result in check(office(), rows, arrangements=[
            {"workers": workers, "spray": True} for workers in (2, 5)]):
        assert all(worker["flows"] for worker in result.stats["workers"])


def test_per_destination_replies_need_no_hand_off():
    config, steps = office(mapping="per-destination"), openings(OUT.near, udp, 60)
    ports = [port for _, port in sources(replay(config, steps, workers=3).frames["wan"])]
    result = replay(config, steps + [("wan", udp(OUT.far.but(sport=port).back)) for port in ports],
                    workers=3)
    assert [packet.dport for packet in result["lan"]] == list(range(20000, 20060))
    assert result.stats["packets"]["handed_off"] == result.stats["flows"]["stubs"] == 0


def test_ports_in_use_return_to_zero():
    rows = [path.row(make) for path in PATHS.values() for make in (udp, tcp)]
    config = merged(EVERY_MODE, {"snat": {"office": {"filtering": "address-dependent",
                                                     "host-flows": 9},
                                          "busy": {"host-ports": 9}},
                                 "services": {name: {"reset-on-timeout": False}
                                              for name in EVERY_MODE["services"]}})
    rows.append(towards(PATHS["snat4"], dport=7001).back.row(udp))
    for result in check(config, rows):
        assert result.stats["flows"]["ports_in_use"] == 16
    for result in check(config, [*rows, 302.0, *rows, 302.0, TICK]):
        flows = result.stats["flows"]
        assert [flows[key] for key in ("ports_in_use", "mappings", "stubs", "active")] == [0] * 4


def other_host(port):
    return Path(OUT.near.but(src="10.0.0.6", sport=port), OUT.far.but(sport=port))


def test_a_host_is_held_to_its_flows():
    paths = [towards(OUT, dport=7000 + n) for n in range(4)]
    check(office(host_flows=3, filtering="endpoint-independent"), [
        *(path.row(udp) for path in paths[:3]), paths[3].dropped(udp, "host-limit"),
        paths[3].back.dropped(udp, "host-limit"), OUT.dropped(ping, "host-limit"),
        other_host(5000).row(udp), paths[0].back.row(udp), 302.0, paths[3].row(udp)])


def test_a_host_is_held_to_its_ports():
    check(office(host_ports=2), [
        OUT.row(udp), outward(4, 4001).row(tcp), outward(4, 4002).dropped(udp, "host-limit"),
        towards(OUT, dport=7001).row(udp), other_host(5000).row(udp), 302.0,
        outward(4, 4002).row(udp)])


@pytest.mark.parametrize("limit", ["host_flows", "host_ports"])
def test_host_limits_are_exact_across_workers_with_per_destination_mapping(limit):
    steps = openings(OUT.near, udp, 60)
    for options in LAYOUTS:
        result = replay(office(mapping="per-destination", **{limit: 25}), [*steps, 302.0, *steps],
                        gap=1e-6, **options)
        assert (len(result["wan"]), result.drops) == (50, {"host-limit": 70})


def test_a_client_of_two_services_with_one_backend_gets_two_flows():
    paths = [Path(Leg("wan", REMOTE[4], 4000, SERVICE[4], port),
                  Leg("lan", REMOTE[4], 4000, BACKEND[4], 9000)) for port in (80, 81)]
    config = PORTS | {"services": services("a", paths[0], mode="dnat")
                      | services("b", paths[1], mode="dnat")}
    for options in ARRANGEMENTS:
        moved = replay(config, [("wan", udp(path.near)) for path in paths], **options)["lan"][1]
        assert moved.sport != 4000
        both = [paths[0], Path(paths[1].near, paths[1].far.but(sport=moved.sport))]
        check(config, [path.row(udp) for path in both] + [path.back.row(udp) for path in both],
              arrangements=[options])


def test_an_idle_connection_does_not_keep_shorter_flows_from_expiring():
    brief = [outward(4, port).row(udp) for port in range(5000, 5010)]
    for result in check(office(), [*handshake(OUT), *brief, 302.0, brief[0],
                                   OUT.back.row(segment("A", 5001, 1001))]):
        assert (result.stats["flows"]["expired"], result.stats["flows"]["active"]) == (10, 2)


def test_a_full_table_gives_up_unanswered_flows_but_never_established_ones():
    paths = [outward(4, port) for port in range(4000, 4065)]
    rows = [row for path in paths[:63] for row in (path.row(udp), path.back.row(udp))]
    rows += [paths[63].row(udp), paths[64].row(udp), paths[63].back.dropped(udp, "filtered"),
             paths[64].back.row(udp), paths[63].dropped(udp, "flow-table-full"),
             paths[0].back.row(udp)]
    for result in check(office() | {"memory": {"flows": 64}}, rows, arrangements=ARRANGEMENTS[:2]):
        assert result.stats["flows"]["ports_in_use"] == 64


def test_packets_of_a_flow_that_is_opening_keep_their_order():
    paths = [outward(4, port) for port in range(4000, 4008)]
    steps = [("lan", udp(path.near, bytes([n]))) for path in paths for n in range(8)]
    result = replay(office(), steps, gap=1e-6, workers=3, burst=64)
    for path in paths:
        assert [frame[-1] for frame in result.frames["wan"]
                if word(frame, 34) == path.far.sport] == list(range(8))
