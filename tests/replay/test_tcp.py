"""Tracking: states and their timeouts, resets, blind segments, and tuples that are used again."""

import pytest
from scapy.all import TCP

from lab import FAMILIES
from lab.scripted_tcp import (LINUX, Connection, flags_of, options_of, serial, service, source_of,
                              target_of, without)

ONE_PORT = {"pools": {"local": {"ports": "5000-5000"}}}
TIMEOUTS = {"tcp-syn-sent": 10, "tcp-syn-received": 20, "tcp-established": 30, "tcp-fin-wait": 40,
            "tcp-close-wait": 50, "tcp-last-ack": 60, "tcp-time-wait": 70, "tcp-close": 80}
# ">" is from the client, and "<" from the backend. P carries data.
HANDSHAKE = ">S <SA >A "
HISTORIES = [
    (">S", "tcp-syn-sent"),
    (">S <SA", "tcp-syn-received"),
    (">S <RA", "tcp-close"),
    (">S <SA >R", "tcp-close"),
    (HANDSHAKE, "tcp-established"),
    (HANDSHAKE + ">PA <PA", "tcp-established"),
    (HANDSHAKE + ">FA", "tcp-fin-wait"),
    (HANDSHAKE + "<FA", "tcp-fin-wait"),
    (HANDSHAKE + ">FA <A", "tcp-close-wait"),
    (HANDSHAKE + "<FA >A", "tcp-close-wait"),
    (HANDSHAKE + ">FA <FA", "tcp-last-ack"),
    (HANDSHAKE + ">FA <FPA", "tcp-close-wait"),  # its data may yet need to be sent again
    (HANDSHAKE + ">FA <FPA >A", "tcp-time-wait"),
    (HANDSHAKE + "<FA >FA <A", "tcp-time-wait"),
    (HANDSHAKE + ">R", "tcp-close"),
    (HANDSHAKE + "<RA", "tcp-close"),
    (HANDSHAKE + ">FA <A >R", "tcp-close"),
    (HANDSHAKE + "<FA >A <R", "tcp-close"),
]


def play(conn, history):
    for word in history.split():
        sent = (conn.up if word[0] == ">" else conn.down)(word[1:], b"data" * ("P" in word))
        assert flags_of(sent) == [word[1:]], history


def test_each_state_has_its_own_timeout(start):
    weir = start({"timeouts": TIMEOUTS}, web=service(reset_on_timeout=False))
    conns = [Connection(weir, source_port=1 + number) for number in range(len(HISTORIES))]
    for conn, (history, _) in zip(conns, HISTORIES):
        play(conn, history)
    weir.wait(5)
    for age in range(5, 95, 10):
        assert [history for conn, (history, _) in zip(conns, HISTORIES) if conn.is_tracked()] == [
            history for history, timeout in HISTORIES if TIMEOUTS[timeout] > age]
        assert weir.wait(10) == []


def answer_twice(conn, first, second):
    """The client repeats its SYN, and the server gives two SYN-ACKs, each with (ISN, options)."""
    ends = []
    for conn.server_isn, conn.server_options in (first, second):
        conn.up("S", seq=conn.client.isn)
        ends.append((conn.server, conn.weir.send(conn.server.segment("SA"))))
    conn.client.seq += 1
    return ends


def outlasts_its_timeouts(conn):
    for _ in range(4):
        assert conn.wait(15) == []
        conn.talk()
    return conn.is_tracked()


@pytest.mark.parametrize("heard", [0, 1])
@pytest.mark.parametrize("scales", [(7, 7), (None, 7), (7, None)])
def test_the_client_may_answer_either_of_two_syn_acks_that_differ(start_alone, heard, scales):
    """As they do when the server starts or stops using SYN cookies."""
    conn = Connection(start_alone({"timeouts": TIMEOUTS}, web=service()))
    options = [LINUX if scale else without(LINUX, "WScale") for scale in scales]
    conn.server, syn_ack = answer_twice(conn, *zip((7_000_000, 900_000_000), options))[heard]
    conn.deliver(syn_ack)
    conn.up("A")
    conn.talk()
    if scales[heard]:
        conn.up("A", window=4096)
        conn.send(*(conn.server.segment("A", bytes(1400)) for _ in range(100)))
    assert outlasts_its_timeouts(conn)


def test_the_client_hears_that_the_server_has_forgotten_its_first_syn_ack(start_alone):
    """That was a cookie, and the server keeps to the answer that it gave the repeated SYN."""
    conn = Connection(start_alone({"timeouts": TIMEOUTS}, web=service()))
    (_, cookie), _ = answer_twice(conn, (7_000_000, LINUX), (900_000_000, LINUX))
    conn.deliver(cookie)
    assert conn.down("R", seq=7_000_001) == []
    conn.up("A")
    conn.up("PA", b"request")
    assert conn.down("R", seq=7_000_002) == []
    [reset] = conn.down("R", seq=7_000_001)
    assert (target_of(reset), reset.seq) == (conn.client.here, conn.client.ack)


@pytest.mark.parametrize("synproxy", ["off", "always"])
def test_both_ends_of_an_idle_flow_get_the_reset_that_they_expect(start, synproxy):
    weir = start({"timeouts": {"tcp-established": "1h"}},
                 web4=service(4, synproxy=synproxy, timeouts={"tcp-established": "90s"}),
                 web6=service(6, "dnat", synproxy=synproxy))
    for family, timeout in ((4, 90), (6, 3600)):
        conn = Connection(weir, family).open()
        conn.talk()
        assert weir.wait(timeout - 1) == []
        resets = weir.wait(2)
        assert [(target_of(each), source_of(each), each.seq) for each in resets] == [
            (end.here, end.there, end.ack) for end in (conn.client, conn.server)]
        assert flags_of(resets) == ["RA", "RA"]


def test_an_end_that_may_have_missed_data_gets_a_reset_for_either_case(start_alone):
    conn = Connection(start_alone(web=service())).open()
    conn.down("PA", b"12345")
    resets = [each.seq for each in conn.weir.wait(86400) if target_of(each) == conn.client.here]
    assert sorted(resets) == [conn.server.seq - 5, conn.server.seq]


def test_a_client_whose_syn_is_never_answered_gets_a_reset_that_acknowledges_it(start_alone):
    conn = Connection(start_alone(web=service()))
    conn.reach()
    to_client, to_backend = conn.weir.wait(31)
    assert (to_client[TCP].flags, to_client.ack) == ("RA", conn.client.seq)
    assert (to_backend[TCP].flags, to_backend.seq) == ("R", conn.client.seq)


def test_keep_alives_refresh_a_flow_and_later_data_gets_a_valid_reset(start):
    weir = start(web=service(timeouts={"tcp-established": 100}, reset_on_timeout=False))
    conn = Connection(weir).open()
    for _ in range(3):
        assert weir.wait(90) == []
        assert flags_of(conn.up("A", seq=conn.client.seq - 1)) == ["A"]
    assert weir.wait(101) == []
    [reset] = conn.up("PA", b"late")
    assert (reset[TCP].flags, reset.seq, target_of(reset)) == ("R", conn.client.ack,
                                                               conn.client.here)
    assert conn.up("R") == []


def test_a_scaled_window_is_not_cut_to_sixteen_bits(start_alone):
    options = LINUX | {"WScale": 8}
    weir = start_alone(web=service(timeouts={"tcp-established": 100}))
    conn = Connection(weir, options=options, server_options=options).open()
    conn.down("A", window=512)
    weir.wait(90)
    conn.up("PA", b"far", seq=conn.client.seq + 512 * 256 - 3)
    assert weir.wait(90) == []


@pytest.mark.parametrize("settings", [{}, {"mode": "dnat"}, {"synproxy": "always"}], ids=str)
def test_blind_segments_change_nothing(start, settings):
    weir = start(web=service(timeouts={"tcp-established": 100}, **settings))
    conn = Connection(weir).open()
    conn.talk()
    for end, peer in ((conn.client, conn.server), (conn.server, conn.client)):
        far = end.seq + 2**30
        assert weir.send(end.segment("R", seq=far), end.segment("RA", seq=far)) == []
        # The receiver's challenge decides on these, so they pass, translated.
        for flags, seq in (("R", end.seq + 100), ("S", far), ("SA", far), ("FA", far), ("A", far)):
            [sent] = weir.send(end.segment(flags, seq=seq))
            assert (source_of(sent), target_of(sent)) == (peer.there, peer.here)
    assert weir.wait(60) == []
    conn.talk()
    weir.wait(60)
    weir.send(conn.client.segment("A", seq=conn.client.seq + 2**30))
    assert flags_of(weir.wait(41)) == ["RA", "RA"]
    assert weir.finish().drops == {"tcp-bad-reset": 4}


def test_a_blind_syn_does_not_end_a_half_open_flow_or_one_with_data_to_deliver(start):
    conn = Connection(start(web=service()))
    blind = conn.client.segment("S", seq=2**31)
    play(conn, ">S")
    conn.weir.send(blind)
    play(conn, "<SA >A >FA")
    last = conn.server.segment("FPA", b"lost on the way")
    conn.weir.send(last, blind)
    conn.send(last)
    assert conn.client.stream == b"lost on the way"
    assert conn.weir.finish().stats["flows"]["created"] == 1


def test_flags_that_no_tcp_sends_are_dropped(start_alone):
    weir = start_alone(web=service())
    for conn in (Connection(weir).open(), Connection(weir, source_port=2)):
        assert weir.send(*(conn.client.segment(flags, seq=conn.client.seq)
                           for flags in ("", "F", "SF", "SR", "FR", "FPU"))) == []
    assert weir.finish().drops == {"tcp-flags": 12}


def test_repeated_fins_pass_until_the_flow_is_gone(start):
    conn = Connection(start(web=service())).open()
    conn.close()
    conn.weir.wait(100)
    for end in (conn.server, conn.client):
        assert flags_of(conn.send(end.segment("FA", seq=end.seq - 1))) == ["FA"]


@pytest.mark.parametrize("mode", ["fullnat", "dnat"])
def test_a_client_reopens_its_tuple_at_the_first_syn(start, mode):
    weir = start(**{f"web{family}": service(family, mode) for family in FAMILIES})
    for family in FAMILIES:
        for number, ending in enumerate(["<FA >FA <A", ">FA <FA", ">R", "<R", ""]):
            conn = Connection(weir, family, isn=number * 10**6, server_isn=number * 10**8).open()
            conn.talk()
            play(conn, ending)
    assert weir.finish().drops == {}


def test_a_client_that_restarted_gets_its_tuple_back(start):
    weir = start(web=service(timeouts={"tcp-established": 100}))
    old = Connection(weir).open()
    new = Connection(weir, isn=2**31, server_isn=5)
    first = new.client.segment("S")
    assert flags_of(weir.send(first)) == ["S"]
    [challenge] = old.down("A")
    assert flags_of(weir.send(new.client.segment("R", seq=challenge.ack))) == ["R"]
    assert flags_of(new.send(first) + new.down("SA") + new.up("A")) == ["S", "SA", "A"]
    # If the backend has forgotten the connection too, it just answers.
    last = Connection(weir, isn=2**30, server_isn=2**29).open()
    weir.wait(90)
    last.talk()
    assert weir.wait(90) == []


@pytest.mark.parametrize("settings", [
    {}, {"synproxy": "always"}, {"client_address": "proxy-v1"},
    {"synproxy": "always", "client_address": "proxy-v2"}], ids=str)
def test_a_port_in_time_wait_is_reused_with_later_numbers(start_alone, settings):
    weir = start_alone(ONE_PORT, web=service(**settings))
    old = None
    for number, (isn, clock, options) in enumerate([
            (2**31, 10**6, LINUX), (2**31 - 10**6, 5, LINUX), (5, 2**32 - 2, LINUX),
            (2**32 - 9, 10**9, LINUX), (2**32 - 10**5, 0, without(LINUX, "Timestamp")),
            (2**32 - 10**6, 7, LINUX)]):
        conn = Connection(weir, source=f"192.0.2.{1 + number}", isn=isn, clock=clock,
                          options=options)
        syn = conn.reach()
        if old:
            assert source_of(syn) == old.there and 0 < serial(syn.seq - old.ack) < 2**31
        if old and old.stamps and conn.client.stamps:
            assert 0 < serial(options_of(syn)["Timestamp"][0] - old.echo) < 2**31
        if flags_of(conn.down("SA")) == ["SA"]:
            conn.up("A")
        conn.talk()
        edges = (serial(conn.server.ack + 3), serial(conn.server.ack + 30))
        [sent] = conn.down("A", extra=[("SAck", edges)])
        assert options_of(sent)["SAck"] == (serial(conn.client.seq + 3),
                                            serial(conn.client.seq + 30))
        if conn.client.stamps:
            assert options_of(sent)["Timestamp"][1] == serial(conn.client.clock - 1)
        conn.close()
        old = conn.server


def test_a_free_port_is_taken_before_one_in_time_wait(start_alone):
    weir = start_alone({"pools": {"local": {"ports": "5000-5003"}}}, web=service())
    ports = []
    for number in range(8):
        conn = Connection(weir, source_port=1 + number).open()
        conn.close()
        ports.append(conn.server.there[1])
    assert sorted(ports[:4]) == [5000, 5001, 5002, 5003] and ports[4:] == ports[:4]


def test_a_repeated_syn_ack_does_not_undo_the_data_that_fast_open_sent_after_it(start_alone):
    weir = start_alone(web=service())
    conn = Connection(weir)
    conn.up("S", b"request")
    syn_ack = conn.server.segment("SA")
    conn.send(syn_ack)
    conn.down("PA", b"answer")
    weir.send(syn_ack)
    conn.up("A")
    assert weir.wait(120) == []
    conn.talk()
