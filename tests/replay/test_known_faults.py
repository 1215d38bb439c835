"""Faults that other NATs and SYN proxies have had, and that no other test reproduces exactly."""

import pytest
from scapy.all import TCP

from lab import FAMILIES
from lab.gateway_fixture import EVERY_MODE, PATHS, handshake, office, outward, segment
from lab.packets import udp
from lab.replay import replay
from lab.rows import check, framed
from lab.scripted_tcp import LINUX, Connection, flags_of, options_of, serial, service, target_of


def test_the_proxy_offers_the_ports_mss_and_passes_on_no_more_than_the_clients(start_alone):
    weir = start_alone({"ports": {"wan": {"clamp-mss": 1300}}},
                       **{f"web{each}": service(each, synproxy="always") for each in FAMILIES})
    for family in FAMILIES:
        for port, mss in enumerate((1000, 1460), 1):
            conn = Connection(weir, family, source_port=port, options=LINUX | {"MSS": mss})
            assert options_of(*conn.up("S"))["MSS"] == 1300
            assert options_of(*conn.up("A"))["MSS"] == min(mss, 1300)


def test_a_lost_window_update_is_made_good_by_a_probe(start):
    conn = Connection(start(web=service(synproxy="always")))
    [cookie] = conn.up("S")
    assert cookie.window > 0 and flags_of(conn.up("A")) == ["S"]
    conn.down("SA", window=0)
    assert [each.window for each in conn.down("A", window=0)] == [0]
    conn.weir.send(conn.server.segment("A", window=500))  # lost beyond weir
    conn.wait(30)
    assert [target_of(each) for each in conn.up("A", seq=conn.client.seq - 1)] == [conn.server.here]
    assert [each.window for each in conn.down("A", window=500)] == [500]
    conn.talk()


@pytest.mark.parametrize("mode", ["fullnat", "dnat"])
def test_a_reopened_tuple_has_a_timestamp_offset_of_its_own(start, mode):
    weir = start(web=service(mode=mode, synproxy="always"))
    for number in range(3):
        conn = Connection(weir, isn=number * 10**6, clock=10**6 + number * 10**4).open()
        offered, backends = conn.client.echo, conn.server.clock
        assert options_of(*conn.down("PA", b"hello"))["Timestamp"][0] == serial(offered + 1)
        assert options_of(*conn.up("A"))["Timestamp"][1] == backends
        conn.close()
        weir.wait(7)


def test_a_keep_alive_without_a_flow_draws_one_reset_at_the_number_it_acknowledges(start):
    weir = start(web=service(timeouts={"tcp-established": 100}, reset_on_timeout=False))
    conn = Connection(weir).open()
    conn.talk()
    weir.wait(200)
    [reset] = conn.up("A", seq=conn.client.seq - 1)
    assert (reset[TCP].flags, reset.seq) == ("R", conn.client.ack)
    assert conn.up("R", seq=0) + conn.up("RA", seq=0) == []


def test_a_segment_outside_the_window_is_translated_though_it_could_be_forwarded():
    paths = [PATHS[name] for name in ("snat4", "snat6", "per-destination", "nat64")]
    check(EVERY_MODE | {"forwarding": True}, [row for path in paths for row in (
        *handshake(path), path.row(segment("A", 1001 + 2**30, 5001, data=b"far")),
        path.back.row(segment("A", 5001 + 2**30, 1001, data=b"far")),
        path.back.row(segment("A", 5001, 1001)))])


@pytest.mark.parametrize("mapping", ["endpoint-independent", "per-destination"])
def test_a_packet_of_an_expired_flow_opens_a_new_one(mapping):
    """So many expire at once that one turn cannot clear them, and the last ones come back first."""
    steps = [("lan", framed(udp(outward(4, port).near))) for port in range(2000, 3000)]
    result = replay(office(mapping=mapping), [*steps, 302.0, *reversed(steps)], gap=1e-6, burst=64)
    assert (len(result.frames["wan"]), result.drops) == (2000, {})
    assert result.stats["flows"]["active"] == 1000
