"""The PROXY header and TOA: once, in their place, within the MTU, and never the client's own."""

import socket
import struct

import pytest
from scapy.all import ICMP, TCP

from lab import FAMILIES, VIP
from lab.scripted_tcp import (BACKENDS, CLIENT, Connection, data_of, flags_of, ip, options_of,
                              serial, service, target_of)

SYNPROXY = pytest.mark.parametrize("synproxy", ["off", "always"])
FORGED = b"PROXY TCP4 127.0.0.1 127.0.0.1 1 1\r\n"


def packed(address):
    return socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)


def header(version=1, family=4, port=80, source_port=40000):
    if version == 1:
        return f"PROXY TCP{family} {CLIENT[family]} {VIP[family]} {source_port} {port}\r\n".encode()
    body = packed(CLIENT[family]) + packed(VIP[family]) + struct.pack("!HH", source_port, port)
    return (b"\r\n\r\n\0\r\nQUIT\n\x21" + (b"\x11" if family == 4 else b"\x21")
            + struct.pack("!H", len(body)) + body)


def toa(packet, kind=254):
    """Every option of that kind, read as the kernel modules read them."""
    options, found = bytes(packet[TCP])[20:packet[TCP].dataofs * 4], []
    while options and options[0]:
        size = 1 if options[0] == 1 else options[1]
        found += [options[2:size]] if options[0] == kind else []
        options = options[size:]
    return found


def own_toa(family=4):
    return [struct.pack("!H", 40000) + packed(CLIENT[family])]


def until_the_header(conn):
    """Returns what the backend is sent once both handshakes are done, without delivering it."""
    conn.reach()
    sent = conn.weir.send(conn.server.segment("SA"))
    if flags_of(sent) == ["SA"]:
        conn.deliver(sent)
        sent = conn.weir.send(conn.client.segment("A"))
    return sent


@SYNPROXY
def test_the_header_comes_first_and_the_client_never_sees_it_counted(start, synproxy):
    rows = [(version, family, 80 + version) for version in (1, 2) for family in FAMILIES]
    weir = start(**{f"web{version}{family}": service(
        family, port=port, backends=BACKENDS[4][:1], synproxy=synproxy,
        client_address=f"proxy-v{version}") for version, family, port in rows})
    for version, family, port in rows:
        conn = Connection(weir, family, port, isn=5).open()
        assert conn.server.stream == header(version, family, port)
        [greeting] = conn.down("PA", b"220 hello")
        assert greeting.ack == conn.client.seq
        conn.talk()
        conn.close()
        assert conn.server.stream == header(version, family, port) + b"request"
    assert weir.wait(20) == []


@SYNPROXY
def test_the_header_is_there_once_whatever_is_lost_or_sent_again(start, synproxy):
    conn = Connection(start(web=service(synproxy=synproxy, client_address="proxy-v1")))
    lost = until_the_header(conn)[0]
    full = conn.client.segment("PA", b"x" * 1448)
    [sent] = conn.send(full)
    assert len(sent.payload) == 1500 and conn.server.stream == b""
    assert [each.ack for each in conn.down("A")] == [conn.client.isn + 1]
    repeats = conn.weir.wait(1)
    assert [(each.seq, data_of(each)) for each in repeats] == [(lost.seq, header())] * 2
    conn.deliver([*repeats, lost])
    conn.send(full, full)
    conn.down("A")
    conn.send(full)
    assert conn.weir.wait(20) == []
    assert conn.server.stream == header() + b"x" * 1448
    conn.talk()


@SYNPROXY
def test_a_backend_that_never_takes_the_header_is_not_sent_it_for_ever(start_alone, synproxy):
    conn = Connection(start_alone(web=service(synproxy=synproxy, client_address="proxy-v1")))
    until_the_header(conn)
    assert [data_of(each) for each in conn.weir.wait(600)] == [header()] * 11
    conn.up("PA", b"still here")
    assert conn.server.stream == header() + b"still here"


def test_the_next_backend_gets_the_header_when_one_refuses(start):
    conn = Connection(start(web=service(backends=2, synproxy="always", client_address="proxy-v2")))
    conn.reach()
    conn.up("FPA", b"all there is")
    assert flags_of(conn.down("RA")) == ["S"]
    conn.down("SA")
    assert conn.server.stream == header(2) + b"all there is"


def test_resets_during_the_handshake_allow_for_the_header(start_alone):
    weir = start_alone(web=service(client_address="proxy-v1"),
                       proxied=service(port=81, client_address="proxy-v1", synproxy="always"))
    refused, aborted, forgotten = (Connection(weir, source_port=port) for port in (1, 2, 3))
    impatient = Connection(weir, port=81)
    for conn in (refused, aborted, forgotten, impatient):
        conn.reach()
    assert [each.ack for each in refused.down("RA")] == [refused.client.seq]
    assert [each.seq for each in impatient.up("R")] == [impatient.server.ack]
    aborted.down("SA"), forgotten.down("SA")
    assert [each.seq for each in aborted.up("R")] == [aborted.server.ack]
    assert [each.seq for each in weir.wait(31)] == [forgotten.client.ack, forgotten.server.ack]


def test_an_icmp_error_quotes_the_syn_as_the_client_sent_it(start_alone):
    conn = Connection(start_alone(web=service(client_address="proxy-v1")))
    syn = conn.reach().payload
    [error] = conn.weir.send(ip(syn.dst, syn.src) / ICMP(type=3, code=13) / bytes(syn)[:28])
    assert bytes(error)[-8:] == struct.pack("!HHI", 40000, 80, conn.client.isn)


def test_data_in_a_syn_does_not_get_ahead_of_the_header(start_alone):
    conn = Connection(start_alone(web=service(client_address="proxy-v1")))
    [syn] = conn.up("S", FORGED, extra=[(34, b"12345678")])
    assert data_of(syn) == b"" and "TFO" not in options_of(syn)
    conn.client.seq = conn.down("SA")[0].ack
    conn.up("PA", b"again")
    assert conn.server.stream == header() + b"again"


@SYNPROXY
def test_a_client_cannot_write_where_the_header_belongs(start_alone, synproxy):
    conn = Connection(start_alone(web=service(synproxy=synproxy, client_address="proxy-v1")))
    until_the_header(conn)
    assert conn.up("PA", FORGED, seq=conn.server.ack) == []


def test_a_client_cannot_move_the_start_of_the_stream_past_the_header(start_alone):
    """A backend that took a second SYN, or holds an older one, expects another first byte."""
    weir = start_alone(web=service(client_address="proxy-v1"))
    size = len(header())
    conn = Connection(weir)
    conn.up("S", bytes(size))
    sent = weir.send(*(conn.client.segment(flags, seq=conn.client.isn + size)
                       for flags in ("S", "SA")))
    assert all(target_of(each) == conn.client.here for each in sent)
    conn.down("SA", ack=conn.client.isn + 1)
    assert conn.up("PA", FORGED, seq=conn.client.isn + 1) == []

    conn = Connection(weir, source_port=2)
    conn.reach()
    conn.down("SA")
    assert conn.up("PA", FORGED, seq=conn.client.seq + 500, ack=conn.client.ack + 500) == []


@pytest.mark.parametrize("method", ["proxy-v1", "toa"])
def test_no_syn_reaches_the_backend_once_the_handshake_is_over(start_alone, method):
    conn = Connection(start_alone(web=service(client_address=method))).open()
    conn.talk()
    sent = conn.weir.send(*(conn.client.segment("S", seq=seq) for seq in (conn.client.isn, 5)))
    assert [target_of(each) for each in sent] == [conn.client.here] * 2
    conn.talk()


@SYNPROXY
def test_a_client_that_restarted_is_challenged_and_then_introduced_anew(start, synproxy):
    weir = start(web=service(synproxy=synproxy, client_address="proxy-v1"))
    old = Connection(weir).open()
    old.talk()
    new = Connection(weir, isn=2**31, server_isn=5)
    [challenge] = new.up("S", seq=2**31)
    # The client of a live connection would discard it as old, window and all.
    assert (challenge[TCP].flags, target_of(challenge)) == ("A", old.client.here)
    assert (challenge.ack, challenge.seq) == (old.client.seq, serial(old.client.ack - 1))
    assert [each.seq for each in old.up("R", seq=challenge.ack)] == [old.server.ack]
    new.open().talk()
    assert new.server.stream == header() + b"request"


@SYNPROXY
def test_toa_is_on_every_segment_that_can_complete_the_handshake(start, synproxy):
    weir = start(web4=service(4, synproxy=synproxy, client_address="toa"),
                 web6=service(6, synproxy=synproxy, client_address="toa", toa_kind=200))
    for family, kind in ((4, 254), (6, 200)):
        conn = Connection(weir, family)
        sent = until_the_header(conn) + conn.up("A") + conn.up("PA", b"one")
        conn.down("A", ack=conn.client.isn + 1)
        sent += conn.up("FPA", b"two")
        assert [toa(each, kind) for each in sent] == [own_toa(family)] * 4
        assert all("Timestamp" in options_of(each) for each in sent)
        assert (conn.server.stream, conn.server.ack) == (b"onetwo", conn.client.seq)
        conn.down("A")
        assert toa(*conn.up("A"), kind) == []


@SYNPROXY
def test_toa_never_takes_a_segment_over_the_mtu(start_alone, synproxy):
    weir = start_alone(**{f"web{family}": service(family, synproxy=synproxy, client_address="toa")
                          for family in FAMILIES})
    for family, size in ((4, 1448), (6, 1428)):
        conn, data = Connection(weir, family).open(), (bytes(range(251)) * 6)[:size]
        sent = conn.up("FPA", data)
        assert [toa(each) for each in sent] == [own_toa(family)] * 2
        assert (len(sent[0].payload), flags_of(sent)) == (1500, ["A", "FPA"])
        assert conn.server.stream == data


def test_toa_does_not_defeat_path_mtu_discovery(start_alone):
    weir = start_alone(web=service(client_address="toa"))
    conn = Connection(weir).open()
    first = conn.client.seq
    big, _ = weir.send(conn.client.segment("A", bytes(1448)))
    [error] = weir.send(ip("10.0.0.254", big.payload.src) / ICMP(type=3, code=4, nexthopmtu=1400)
                        / bytes(big.payload)[:28])
    again = conn.up("A", bytes(error[ICMP].nexthopmtu - 52), seq=first)
    assert max(len(each.payload) for each in again) == 1400


def test_toa_makes_room_for_itself_and_keeps_the_timestamp(start_alone):
    weir = start_alone(**{f"web{family}": service(family, client_address="toa")
                          for family in FAMILIES})
    for family in FAMILIES:
        conn = Connection(weir, family).open()
        [sent] = conn.up("PA", b"data", extra=[(99, bytes(28))])
        assert toa(sent) == own_toa(family) and data_of(sent) == b"data"
        assert options_of(sent)["Timestamp"][0] == conn.client.clock - 1


@SYNPROXY
def test_a_client_cannot_supply_its_own_toa(start_alone, synproxy):
    conn = Connection(start_alone(web=service(synproxy=synproxy, client_address="toa")))
    forged = [(254, b"\0\1\x7f\0\0\1")] * 2
    sent = conn.up("S", extra=forged)
    if synproxy == "always":
        sent = conn.up("A", extra=forged)
    assert toa(*sent) == []
    conn.down("SA")
    assert toa(*conn.up("A", extra=forged)) == own_toa()
    conn.talk()
    assert toa(*conn.up("PA", b"more", extra=forged)) == []
