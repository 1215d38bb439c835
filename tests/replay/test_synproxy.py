"""The SYN proxy, with both ends played segment by segment."""

import struct

import pytest
from scapy.all import ICMP, IP, TCP

from lab import FAMILIES, VIP
from lab.scripted_tcp import (BACKENDS, LINUX, Connection, data_of, flags_of, ip, options_of,
                              serial, service, source_of, target_of, without)

EPOCH = 64
NO_STAMPS = without(LINUX, "Timestamp")


def proxied(family=4, **settings):
    return service(family, synproxy="always", **settings)


@pytest.fixture
def weir(start):
    return start(web=proxied())


@pytest.fixture
def one_worker(start_alone):
    return start_alone(web=proxied())


@pytest.mark.parametrize("mode", ["fullnat", "dnat"])
def test_only_a_valid_ack_opens_a_backend_and_each_end_keeps_its_numbers(start, mode):
    weir = start(**{f"web{family}": proxied(family, mode=mode) for family in FAMILIES})
    for family, mss in ((4, 1460), (6, 1440)):
        conn = Connection(weir, family, options=LINUX | {"MSS": 1371, "WScale": 9})
        [cookie] = conn.up("S")
        stamp = options_of(cookie)["Timestamp"][0]
        assert (cookie[TCP].flags, cookie.ack, source_of(cookie)) == ("SA", 1001, (VIP[family], 80))
        assert cookie.window > 10 * mss
        assert options_of(cookie) == LINUX | {"MSS": mss, "Timestamp": (stamp, 500_000)}
        [syn] = conn.up("A")
        assert (syn[TCP].flags, syn.seq, target_of(syn)) == ("S", 1000, (BACKENDS[family][0], 8080))
        assert options_of(syn) == LINUX | {"MSS": 1371, "WScale": 9, "Timestamp": (500_001, 0)}
        [ack] = conn.down("SA")
        assert (ack[TCP].flags, ack.seq, ack.ack, ack.window) == ("A", 1001, 7_000_001, 1000)
        [greeting] = conn.down("PA", b"220 hello")
        assert (greeting.seq, greeting.ack) == (serial(cookie.seq + 1), 1001)
        assert options_of(greeting) == {"Timestamp": (serial(stamp + 1), 500_001)}
        assert options_of(*conn.up("A")) == {"Timestamp": (500_002, 9_000_001)}
        conn.talk()
        conn.close()
    result = weir.finish()
    assert (result.drops, result.stats["flows"]["created"]) == ({}, 2)


def test_without_timestamps_the_cookie_alone_carries_the_options(one_worker):
    rows = [({}, {"MSS": 536}), ({"MSS": 1459, "WScale": 14}, {"MSS": 1440, "WScale": 14}),
            ({"MSS": 9000, "WScale": 0}, {"MSS": 1460, "WScale": 0}),
            ({"MSS": 1300, "SAckOK": b""}, {"MSS": 1220, "SAckOK": b""}),
            ({"MSS": 1460, "WScale": 200}, {"MSS": 1460, "WScale": 14})]
    for number, (offered, seen) in enumerate(rows):
        conn = Connection(one_worker, source_port=1 + number, options=offered)
        assert set(options_of(*conn.up("S"))) == {"MSS", *offered}
        assert options_of(*conn.up("A")) == seen


def test_a_cookie_is_good_for_nothing_but_its_own_handshake(weir):
    conn = Connection(weir)
    conn.up("S")
    client = conn.client
    forged = [client.segment("A", seq=client.seq, ack=serial(client.ack - 1) ^ 1 << bit)
              for bit in range(32)]
    for packet in forged:
        packet.ack = serial(packet.ack + 1)
    forged += [client.segment("A", seq=client.seq + step) for step in (-1, 1)]
    forged += [other.client.segment("A", seq=client.seq, ack=client.ack)
               for other in (Connection(weir, source_port=2), Connection(weir, source="192.0.2.8"))]
    assert weir.send(*forged, client.segment("SA", seq=client.seq)) == []
    assert flags_of(conn.up("A")) == ["S"]
    assert weir.finish().drops == {"bad-cookie": 37}


def test_a_cookie_outlasts_one_change_of_key_and_not_two(weir):
    weir.wait(EPOCH - weir.clock_ms / 1000 % EPOCH + 0.1)
    early, stale, late, too_late = (Connection(weir, source_port=port) for port in range(1, 5))
    early.up("S"), stale.up("S")
    weir.wait(EPOCH - 0.5)
    late.up("S"), too_late.up("S")
    weir.wait(EPOCH)
    assert flags_of(early.up("A") + late.up("A")) == ["S", "S"]
    early.down("SA"), late.down("SA")
    for pause in (0.5, EPOCH, EPOCH):
        weir.wait(pause)
        assert stale.up("A") + too_late.up("A") == []


def test_a_repeated_syn_gets_the_same_cookie_and_leaves_no_state(weir):
    syn = Connection(weir).client.segment("S")
    first, second = weir.send(syn, syn)
    assert bytes(first) == bytes(second)
    assert weir.finish().stats["flows"]["created"] == 0


def test_each_handshake_packet_may_come_again_at_any_time(weir):
    conn = Connection(weir)
    conn.send(syn := conn.client.segment("S"))
    ack = conn.client.segment("A")
    assert flags_of(conn.deliver(weir.send(ack, ack, gap_ms=0))) == ["S"]
    assert weir.send(syn, ack) == []
    syn_ack = conn.server.segment("SA")
    first, again = conn.send(syn_ack, syn_ack)
    assert bytes(first) == bytes(again) and first[TCP].flags == "A"
    conn.talk()
    assert flags_of(weir.send(syn, syn_ack, ack)) == ["A"]
    conn.talk()
    assert weir.finish().stats["flows"]["created"] == 1


def test_data_stands_in_for_a_lost_ack_and_waits_for_the_backend(weir):
    conn = Connection(weir)
    conn.up("S")
    one, two, three = (conn.client.segment(flags, data) for flags, data in
                       (("A", b"one "), ("A", b"two "), ("FPA", b"three")))
    assert weir.send(two) == []
    assert flags_of(conn.send(one, two, three)) == ["S"]
    assert flags_of(conn.down("SA")) == ["A", "A", "A", "FPA"]
    assert (conn.server.stream, conn.server.ack) == (b"one two three", conn.client.seq)
    assert weir.finish().drops == {"bad-cookie": 1}


def test_the_hold_is_bounded(one_worker):
    conn = Connection(one_worker)
    conn.reach()
    one_worker.send(*(conn.client.segment("A", b"x") for _ in range(130)), gap_ms=0)
    conn.down("SA")
    assert conn.server.stream == b"x" * 128
    assert one_worker.finish().drops == {"hold-full": 2}


def test_fast_open_and_mptcp_are_declined(one_worker):
    conn = Connection(one_worker)
    [cookie] = conn.up("S", b"early", extra=[(34, b"12345678"), (30, b"\x01\x01")])
    assert cookie.ack == conn.client.isn + 1 and set(options_of(cookie)) == set(LINUX)
    conn.client.seq = cookie.ack
    assert set(options_of(*conn.up("PA", b"early"))) == set(LINUX)
    conn.down("SA")
    assert conn.server.stream == b"early"


def test_sack_edges_and_timestamps_are_shifted_at_any_offset_and_across_the_wrap(one_worker):
    conn = Connection(one_worker, server_isn=2**32 - 20).open()
    conn.client.stamps = False
    for padding in range(4):
        edges = [serial(conn.client.ack + offset) for offset in (10, 30, 40, 50, 60, 70)]
        [sent] = conn.up("A", extra=[("NOP", None)] * padding + [
            ("Timestamp", (500_100, conn.client.echo)), ("SAck", tuple(edges))])
        assert options_of(sent) == {"Timestamp": (500_100, 9_000_000),
                                    "SAck": (2**32 - 9, 11, 21, 31, 41, 51)}


def test_windows_are_rescaled_for_a_backend_with_another_scale_or_none(one_worker):
    for number, (scale, there, back) in enumerate([(9, 300, 4000), (2, 300, 31), (14, 300, 65535),
                                                   (None, 300 << 7, 7)]):
        options = without(NO_STAMPS, "WScale") | ({"WScale": scale} if scale else {})
        conn = Connection(one_worker, source_port=1 + number, options=NO_STAMPS,
                          server_options=options).open()
        [up], [down] = conn.up("A", window=300), conn.down("A", window=1000)
        assert (up.window, down.window) == (there, back)


def test_a_backend_with_a_closed_window_gets_probes_and_can_open_it(one_worker):
    conn = Connection(one_worker)
    conn.reach()
    conn.down("SA", window=0)
    assert [each.seq for each in conn.up("A", seq=conn.client.seq - 1)] == [conn.client.isn]
    assert [each.window for each in conn.down("A", window=0) + conn.down("A", window=9)] == [0, 9]
    conn.talk()


def test_a_backend_without_sack_gets_none_and_later_clients_are_offered_none(one_worker):
    conn = Connection(one_worker, server_options=without(LINUX, "SAckOK")).open()
    assert set(options_of(*conn.up("A", extra=[("SAck", (1, 2))]))) == {"Timestamp"}
    assert "SAckOK" not in options_of(*Connection(one_worker, source_port=2).up("S"))
    one_worker.wait(600)
    assert "SAckOK" in options_of(*Connection(one_worker, source_port=2).up("S"))


def test_timestamps_are_supplied_for_a_backend_without_them(one_worker):
    conn = Connection(one_worker, server_options=NO_STAMPS).open()
    offered = conn.client.echo
    assert options_of(*conn.up("PA", b"hello")) == {}
    one_worker.wait(2)
    sent = conn.down("FPA", bytes(range(146)) * 10)
    assert [(len(each.payload), str(each[TCP].flags)) for each in sent] == [(1500, "A"),
                                                                            (64, "FPA")]
    assert conn.client.stream == bytes(range(146)) * 10
    value, echo = options_of(sent[0])["Timestamp"]
    assert 2000 <= serial(value - offered) < 2100 and echo == conn.client.clock - 1
    assert "Timestamp" not in options_of(*Connection(one_worker, source_port=2).up("S"))


def test_a_supplied_timestamp_displaces_only_the_last_sack_block(one_worker):
    conn = Connection(one_worker, server_options=NO_STAMPS).open()
    edges = tuple(range(2000, 2080, 10))
    [sent] = conn.down("A", extra=[("NOP", None), ("NOP", None), ("SAck", edges)])
    assert options_of(sent)["SAck"] == edges[:6] and "Timestamp" in options_of(sent)


def test_supplied_timestamps_do_not_defeat_path_mtu_discovery(one_worker):
    conn = Connection(one_worker, server_options=NO_STAMPS).open()
    first = conn.server.seq
    big, _ = one_worker.send(conn.server.segment("A", bytes(1460)))
    [error] = one_worker.send(ip("198.51.100.254", VIP[4]) / ICMP(type=3, code=4, nexthopmtu=1400)
                              / bytes(big.payload)[:28])
    assert struct.unpack("!I", bytes(error)[-4:]) == (first,)
    again = conn.down("A", bytes(error[ICMP].nexthopmtu - 40), seq=first)
    assert max(len(each.payload) for each in again) == 1400


def test_a_smaller_mss_is_kept_to_and_then_offered(one_worker):
    conn = Connection(one_worker, server_options=LINUX | {"MSS": 600, "WScale": 10}).open()
    data = bytes(range(181)) * 8
    assert [len(data_of(each)) for each in conn.up("PA", data)] == [588, 588, 272]
    assert conn.server.stream == data
    offer = options_of(*Connection(one_worker, source_port=2).up("S"))
    assert (offer["MSS"], offer["WScale"]) == (600, 10)


def test_ecn_needs_timestamps_and_is_hidden_from_a_backend_without_it(one_worker):
    assert flags_of(Connection(one_worker, options=NO_STAMPS).up("SEC")) == ["SA"]
    for port, answer, flags, codepoints in ((1, "SAE", "AE", [2, 3]), (2, "SA", "A", [0])):
        conn = Connection(one_worker, source_port=port)
        assert flags_of(conn.up("SEC") + conn.up("A")) == ["SAE", "SEC"]
        conn.down(answer)
        capable, congested = conn.client.segment("AE", b"a"), conn.client.segment("AE", b"b")
        capable.tos, congested.tos = 2, 3
        assert [(each[IP].tos, each[TCP].flags) for each in conn.send(capable, congested)] == [
            (codepoint, flags) for codepoint in codepoints]
    assert flags_of(Connection(one_worker, source_port=3).up("SEC")) == ["SA"]


@pytest.mark.parametrize("mode", ["fullnat", "dnat"])
def test_each_refusing_backend_is_tried_once_and_then_the_client_is_reset(start, mode):
    conn = Connection(start(web=proxied(mode=mode, backends=4)))
    tried = [conn.reach().payload.dst]
    conn.up("PA", b"held")
    for _ in range(3):
        [syn] = conn.down("RA")
        tried.append(syn.payload.dst)
    assert sorted(tried) == BACKENDS[4]
    [reset] = conn.down("RA")
    assert (reset[TCP].flags, reset.seq, target_of(reset)) == ("RA", conn.client.ack,
                                                               conn.client.here)
    result = conn.weir.finish()
    assert result.drops == {"no-backend": 1}
    assert [result.stats["flows"][name] for name in ("created", "active", "stubs")] == [1, 0, 0]


def test_a_silent_backend_is_passed_over_and_the_next_gets_the_held_data(start):
    conn = Connection(start(web=proxied(backends=2)))
    first = conn.reach()
    silent = conn.server
    conn.up("PA", b"held")
    *repeats, other = conn.wait(2)
    assert [bytes(each) for each in repeats] == [bytes(first)] * 2
    assert target_of(other) != target_of(first)
    assert conn.client.here not in map(target_of, conn.weir.send(silent.segment("SA")))
    conn.down("SA")
    assert conn.server.stream == b"held"
    conn.talk()


def test_the_last_silent_backend_gets_nine_syns_and_then_the_client_a_reset(weir):
    conn = Connection(weir)
    first = conn.reach()
    reset, *repeats = weir.wait(60)
    assert flags_of(repeats) == ["S"] * 8
    assert (reset[TCP].flags, reset.seq) == ("RA", conn.client.ack)
    assert 7.75 <= reset.time - first.time < 8.5


def test_only_the_right_resets_end_a_handshake_with_a_backend(weir):
    conn = Connection(weir)
    conn.reach()
    assert weir.send(conn.server.segment("RA", ack=5), conn.server.segment("R"),
                     conn.client.segment("R", seq=conn.client.seq + 9)) == []
    [reset] = conn.up("R")
    assert (reset[TCP].flags, reset.seq, target_of(reset)) == ("R", 1001, conn.server.here)
    assert weir.wait(10) == []


def test_an_old_connection_at_the_backend_is_reset_and_the_syn_sent_again(weir):
    conn = Connection(weir)
    conn.reach()
    [reset] = weir.send(conn.server.segment("A", ack=123456))
    assert (reset[TCP].flags, reset.seq, target_of(reset)) == ("R", 123456, conn.server.here)
    assert flags_of(conn.wait(0.4) + conn.down("SA")) == ["S", "A"]
    conn.talk()


@pytest.mark.parametrize("mode", ["fullnat", "dnat"])
def test_a_reopened_tuple_has_offsets_of_its_own(start, mode):
    weir = start(web=proxied(mode=mode))
    for number in range(3):
        conn = Connection(weir, isn=number * 10**6, server_isn=number * 10**9).open()
        conn.talk()
        conn.close()
    assert weir.finish().drops == {}
