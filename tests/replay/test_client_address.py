"""The PROXY header and TOA: once, in their place, within the MTU, and never the client's own."""

import socket
import struct

import pytest
from scapy.all import ICMP, TCP

from lab import FAMILIES, VIP
from lab.stage import (BACKENDS, CLIENT, Call, data_of, flags_of, ip, options_of, serial, service,
                       target_of)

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


def until_the_header(call):
    """Returns what the backend is sent once both handshakes are done, without delivering it."""
    call.reach()
    sent = call.stage.send(call.server.segment("SA"))
    if flags_of(sent) == ["SA"]:
        call.deliver(sent)
        sent = call.stage.send(call.client.segment("A"))
    return sent


@SYNPROXY
def test_the_header_comes_first_and_the_client_never_sees_it_counted(start, synproxy):
    rows = [(version, family, 80 + version) for version in (1, 2) for family in FAMILIES]
    stage = start(**{f"web{version}{family}": service(
        family, port=port, backends=BACKENDS[4][:1], synproxy=synproxy,
        client_address=f"proxy-v{version}") for version, family, port in rows})
    for version, family, port in rows:
        call = Call(stage, family, port, isn=5).open()
        assert call.server.stream == header(version, family, port)
        [greeting] = call.down("PA", b"220 hello")
        assert greeting.ack == call.client.seq
        call.talk()
        call.close()
        assert call.server.stream == header(version, family, port) + b"request"
    assert stage.wait(20) == []


@SYNPROXY
def test_the_header_is_there_once_whatever_is_lost_or_sent_again(start, synproxy):
    call = Call(start(web=service(synproxy=synproxy, client_address="proxy-v1")))
    lost = until_the_header(call)[0]
    full = call.client.segment("PA", b"x" * 1448)
    [sent] = call.send(full)
    assert len(sent.payload) == 1500 and call.server.stream == b""
    assert [each.ack for each in call.down("A")] == [call.client.isn + 1]
    repeats = call.stage.wait(1)
    assert [(each.seq, data_of(each)) for each in repeats] == [(lost.seq, header())] * 2
    call.deliver([*repeats, lost])
    call.send(full, full)
    call.down("A")
    call.send(full)
    assert call.stage.wait(20) == []
    assert call.server.stream == header() + b"x" * 1448
    call.talk()


@SYNPROXY
def test_a_backend_that_never_takes_the_header_is_not_sent_it_for_ever(start_alone, synproxy):
    call = Call(start_alone(web=service(synproxy=synproxy, client_address="proxy-v1")))
    until_the_header(call)
    assert [data_of(each) for each in call.stage.wait(600)] == [header()] * 11
    call.up("PA", b"still here")
    assert call.server.stream == header() + b"still here"


def test_the_next_backend_gets_the_header_when_one_refuses(start):
    call = Call(start(web=service(backends=2, synproxy="always", client_address="proxy-v2")))
    call.reach()
    call.up("FPA", b"all there is")
    assert flags_of(call.down("RA")) == ["S"]
    call.down("SA")
    assert call.server.stream == header(2) + b"all there is"


def test_resets_during_the_handshake_allow_for_the_header(start_alone):
    stage = start_alone(web=service(client_address="proxy-v1"),
                        proxied=service(port=81, client_address="proxy-v1", synproxy="always"))
    refused, aborted, forgotten = (Call(stage, source_port=port) for port in (1, 2, 3))
    impatient = Call(stage, port=81)
    for call in (refused, aborted, forgotten, impatient):
        call.reach()
    assert [each.ack for each in refused.down("RA")] == [refused.client.seq]
    assert [each.seq for each in impatient.up("R")] == [impatient.server.ack]
    aborted.down("SA"), forgotten.down("SA")
    assert [each.seq for each in aborted.up("R")] == [aborted.server.ack]
    assert [each.seq for each in stage.wait(31)] == [forgotten.client.ack, forgotten.server.ack]


def test_an_icmp_error_quotes_the_syn_as_the_client_sent_it(start_alone):
    call = Call(start_alone(web=service(client_address="proxy-v1")))
    syn = call.reach().payload
    [error] = call.stage.send(ip(syn.dst, syn.src) / ICMP(type=3, code=13) / bytes(syn)[:28])
    assert bytes(error)[-8:] == struct.pack("!HHI", 40000, 80, call.client.isn)


def test_data_in_a_syn_does_not_get_ahead_of_the_header(start_alone):
    call = Call(start_alone(web=service(client_address="proxy-v1")))
    [syn] = call.up("S", FORGED, extra=[(34, b"12345678")])
    assert data_of(syn) == b"" and "TFO" not in options_of(syn)
    call.client.seq = call.down("SA")[0].ack
    call.up("PA", b"again")
    assert call.server.stream == header() + b"again"


@SYNPROXY
def test_a_client_cannot_write_where_the_header_belongs(start_alone, synproxy):
    call = Call(start_alone(web=service(synproxy=synproxy, client_address="proxy-v1")))
    until_the_header(call)
    assert call.up("PA", FORGED, seq=call.server.ack) == []


def test_a_client_cannot_move_the_start_of_the_stream_past_the_header(start_alone):
    """A backend that took a second SYN, or holds an older one, expects another first byte."""
    stage = start_alone(web=service(client_address="proxy-v1"))
    size = len(header())
    call = Call(stage)
    call.up("S", bytes(size))
    sent = stage.send(*(call.client.segment(flags, seq=call.client.isn + size)
                        for flags in ("S", "SA")))
    assert all(target_of(each) == call.client.here for each in sent)
    call.down("SA", ack=call.client.isn + 1)
    assert call.up("PA", FORGED, seq=call.client.isn + 1) == []

    call = Call(stage, source_port=2)
    call.reach()
    call.down("SA")
    assert call.up("PA", FORGED, seq=call.client.seq + 500, ack=call.client.ack + 500) == []


@pytest.mark.parametrize("method", ["proxy-v1", "toa"])
def test_no_syn_reaches_the_backend_once_the_handshake_is_over(start_alone, method):
    call = Call(start_alone(web=service(client_address=method))).open()
    call.talk()
    sent = call.stage.send(*(call.client.segment("S", seq=seq) for seq in (call.client.isn, 5)))
    assert [target_of(each) for each in sent] == [call.client.here] * 2
    call.talk()


@SYNPROXY
def test_a_client_that_restarted_is_challenged_and_then_introduced_anew(start, synproxy):
    stage = start(web=service(synproxy=synproxy, client_address="proxy-v1"))
    old = Call(stage).open()
    old.talk()
    new = Call(stage, isn=2**31, server_isn=5)
    [challenge] = new.up("S", seq=2**31)
    # The client of a live connection would discard it as old, window and all.
    assert (challenge[TCP].flags, target_of(challenge)) == ("A", old.client.here)
    assert (challenge.ack, challenge.seq) == (old.client.seq, serial(old.client.ack - 1))
    assert [each.seq for each in old.up("R", seq=challenge.ack)] == [old.server.ack]
    new.open().talk()
    assert new.server.stream == header() + b"request"


@SYNPROXY
def test_toa_is_on_every_segment_that_can_complete_the_handshake(start, synproxy):
    stage = start(web4=service(4, synproxy=synproxy, client_address="toa"),
                  web6=service(6, synproxy=synproxy, client_address="toa", toa_kind=200))
    for family, kind in ((4, 254), (6, 200)):
        call = Call(stage, family)
        sent = until_the_header(call) + call.up("A") + call.up("PA", b"one")
        call.down("A", ack=call.client.isn + 1)
        sent += call.up("FPA", b"two")
        assert [toa(each, kind) for each in sent] == [own_toa(family)] * 4
        assert all("Timestamp" in options_of(each) for each in sent)
        assert (call.server.stream, call.server.ack) == (b"onetwo", call.client.seq)
        call.down("A")
        assert toa(*call.up("A"), kind) == []


@SYNPROXY
def test_toa_never_takes_a_segment_over_the_mtu(start_alone, synproxy):
    stage = start_alone(**{f"web{family}": service(family, synproxy=synproxy, client_address="toa")
                           for family in FAMILIES})
    for family, size in ((4, 1448), (6, 1428)):
        call, data = Call(stage, family).open(), (bytes(range(251)) * 6)[:size]
        sent = call.up("FPA", data)
        assert [toa(each) for each in sent] == [own_toa(family)] * 2
        assert (len(sent[0].payload), flags_of(sent)) == (1500, ["A", "FPA"])
        assert call.server.stream == data


def test_toa_does_not_defeat_path_mtu_discovery(start_alone):
    stage = start_alone(web=service(client_address="toa"))
    call = Call(stage).open()
    first = call.client.seq
    big, _ = stage.send(call.client.segment("A", bytes(1448)))
    [error] = stage.send(ip("10.0.0.254", big.payload.src) / ICMP(type=3, code=4, nexthopmtu=1400)
                         / bytes(big.payload)[:28])
    again = call.up("A", bytes(error[ICMP].nexthopmtu - 52), seq=first)
    assert max(len(each.payload) for each in again) == 1400


def test_toa_makes_room_for_itself_and_keeps_the_timestamp(start_alone):
    stage = start_alone(**{f"web{family}": service(family, client_address="toa")
                           for family in FAMILIES})
    for family in FAMILIES:
        call = Call(stage, family).open()
        [sent] = call.up("PA", b"data", extra=[(99, bytes(28))])
        assert toa(sent) == own_toa(family) and data_of(sent) == b"data"
        assert options_of(sent)["Timestamp"][0] == call.client.clock - 1


@SYNPROXY
def test_a_client_cannot_supply_its_own_toa(start_alone, synproxy):
    call = Call(start_alone(web=service(synproxy=synproxy, client_address="toa")))
    forged = [(254, b"\0\1\x7f\0\0\1")] * 2
    sent = call.up("S", extra=forged)
    if synproxy == "always":
        sent = call.up("A", extra=forged)
    assert toa(*sent) == []
    call.down("SA")
    assert toa(*call.up("A", extra=forged)) == own_toa()
    call.talk()
    assert toa(*call.up("PA", b"more", extra=forged)) == []
