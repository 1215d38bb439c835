"""The same traffic through weir and through Linux's NAT. docs/compatibility.md has what differs."""

import errno
import itertools
import socket
from contextlib import closing

import pytest
from scapy.all import (IP, TCP, UDP, Ether, IPOption_LSRR, IPOption_RR, IPOption_Router_Alert, IPv6,
                       IPv6ExtHdrDestOpt, IPv6ExtHdrHopByHop, IPv6ExtHdrRouting, Raw)

from lab import FAMILIES, Lab, payload
from lab.checksums import check_transport, parse, word
from lab.nftables_comparison import (CLOSED, ECHO, FORBIDDEN, LISTENING, MODES, SERVICES, UNSERVED,
                                     Topology, Way)
from lab.packets import ID, Leg, cut, icmp, ip, piece, ping, tcp, udp
from lab.support import ROOT
from lab.traffic import abort, accept, exchange, listen, plain, read_all, tcp_options

DATA = payload(200_000)
ICMP_NAMES = {
    4: {(0, 0): "pong", (8, 0): "ping", (3, 0): "no route", (3, 2): "unknown protocol",
        (3, 3): "port unreachable", (3, 4): "too big", (3, 13): "prohibited",
        (11, 0): "time exceeded", (12, 0): "parameter problem", (13, 0): "time request",
        (14, 0): "time reply"},
    6: {(129, 0): "pong", (128, 0): "ping", (1, 0): "no route", (4, 1): "unknown protocol",
        (1, 4): "port unreachable", (2, 0): "too big", (1, 1): "prohibited",
        (3, 0): "time exceeded", (4, 0): "parameter problem"},
}
ERRORS = ("no route", "unknown protocol", "port unreachable", "too big", "prohibited",
          "time exceeded", "parameter problem")
WAYS = list(itertools.product(MODES, FAMILIES))
TCP_FLAGS = {"SYN": 2, "RST": 4, "FIN": 1, "ACK": 16}


def with_options(leg, ipv4, ipv6):
    header = ip(leg)
    if leg.family == 4:
        header.options = [ipv4]
    return (header if leg.family == 4 else header / ipv6) / UDP(sport=leg.sport, dport=leg.dport)


def with_checksum(packet, layer, value):
    packet[layer].chksum = value
    return packet


def labelled(packet):
    if packet.version == 6:
        packet.fl = 0x12345
    return packet


def large(leg):
    return udp(leg, DATA[:3000], df=False)


def unknown_flow_error(leg):
    kind, code = (3, 3) if leg.family == 4 else (1, 4)
    return icmp(leg, kind, code, 0, bytes(udp(leg.back)))


# What the client sends as it stands, each from a new port: a packet, a list of them, or None.
PACKETS = {
    "A datagram": lambda leg: labelled(udp(leg)),
    "A datagram with DSCP and ECN's CE": lambda leg: udp(leg, tos=0xbb),
    "A datagram without a checksum": lambda leg: with_checksum(udp(leg), UDP, 0),
    "A datagram with a wrong checksum": lambda leg: with_checksum(udp(leg), UDP, 1),
    "A SYN": lambda leg: tcp(leg, mss=1400, tos=0x28),
    "A SYN with a wrong checksum": lambda leg: with_checksum(tcp(leg), TCP, 1),
    "A ping": lambda leg: ping(leg, tos=0x28),
    "An ICMP timestamp request": lambda leg: leg.family == 4 and icmp(leg, 13, 0, 1, bytes(12)),
    "A packet of another protocol": lambda leg: ip(leg, protocol=253) / Raw(bytes(8)),
    "A datagram for a closed port": lambda leg: udp(leg.but(dport=CLOSED)),
    "A SYN for a closed port": lambda leg: tcp(leg.but(dport=CLOSED)),
    "A datagram that the router forbids": lambda leg: udp(leg.but(dport=FORBIDDEN)),
    "A datagram for a port with no service": lambda leg: udp(leg.but(dport=UNSERVED)),
    "A SYN for a port with no service": lambda leg: tcp(leg.but(dport=UNSERVED)),
    "A datagram with no route": lambda leg: udp(
        leg.but(dst="198.18.0.1" if leg.family == 4 else "2001:db8:ff::1")),
    **{f"A {name} with a TTL of {ttl}": lambda leg, make=make, ttl=ttl: make(leg, ttl=ttl)
       for name, make in (("datagram", udp), ("SYN", tcp), ("ping", ping)) for ttl in (1, 2, 3)},
    "A datagram over the next MTU": lambda leg: udp(leg, DATA[:1800]),
    "A datagram over the next MTU, without DF": lambda leg: udp(leg, DATA[:1800], df=False),
    "Fragments": lambda leg: cut(large(leg), 1280, leg.sport),
    "Fragments in reverse": lambda leg: cut(large(leg), 1280, leg.sport)[::-1],
    "Fragments over the next MTU": lambda leg: cut(large(leg), 2000, leg.sport),
    "Fragments that overlap": lambda leg: [piece(bytes(large(leg)), start, start + 1232, leg.sport)
                                           for start in (0, 1000, 2232)],
    "A router alert or hop-by-hop options": lambda leg: with_options(
        leg, IPOption_Router_Alert(), IPv6ExtHdrHopByHop()),
    "Record route or destination options": lambda leg: with_options(
        leg, IPOption_RR(routers=["0.0.0.0"] * 4), IPv6ExtHdrDestOpt()),
    "A source route": lambda leg: with_options(
        leg, IPOption_LSRR(routers=["192.0.2.2"]), IPv6ExtHdrRouting(addresses=[leg.dst])),
    **{f"A stray {name}": lambda leg, flags=flags: tcp(leg, flags, ack=5)
       for name, flags in (("ACK", "A"), ("FIN", "FA"), ("SYN-ACK", "SA"), ("RST", "R"))},
    "A segment with no flags": lambda leg: tcp(leg, ""),
    "A segment with SYN and FIN": lambda leg: tcp(leg, "SF"),
    "An ICMP error about no flow": unknown_flow_error,
}

# What a third party slips into an open connection, given the numbers that the client would use.
BLIND = {
    "A blind RST outside the window": lambda leg, seq, ack: tcp(leg, "R", seq ^ 1 << 31),
    "A blind RST within the window": lambda leg, seq, ack: tcp(leg, "R", (seq + 99) % 2**32),
    "A blind SYN": lambda leg, seq, ack: tcp(leg, "S", seq ^ 1 << 31),
    "Blind data outside the window": lambda leg, seq, ack: tcp(leg, "A", seq ^ 1 << 31, ack, b"x"),
}


def kind_of(datagram, family):
    body = datagram.body
    if datagram.offset or datagram.more:
        return "fragment"
    if datagram.protocol == socket.IPPROTO_TCP:
        return "-".join(name for name, bit in TCP_FLAGS.items() if body[13] & bit) or "segment"
    if datagram.protocol in (socket.IPPROTO_ICMP, socket.IPPROTO_ICMPV6):
        is_discovery = family == 6 and body[0] in range(133, 138)
        return None if is_discovery else ICMP_NAMES[family].get(tuple(body[:2]), str(body[:2]))
    return "datagram" if datagram.protocol == socket.IPPROTO_UDP else "packet"


def is_sound(datagram):
    try:
        check_transport(datagram)
    except (AssertionError, IndexError):
        return False
    return True


def header_features(way, header):
    found = {"source": way.roles[header.src], "destination": way.roles[header.dst]}
    if way.family == 6:
        return found | {"TTL": header.hlim, "TOS": header.tc, "flow label": header.fl,
                        "next header": header.nh}
    recorded = [way.roles.get(hop, "") for option in header.options
                for hop in getattr(option, "routers", [])]
    return found | {"TTL": header.ttl, "TOS": header.tos, "options": header.ihl,
                    "DF": "set" if header.flags.DF else "clear",
                    "recorded route": "with the gateway" if any("port" in hop for hop in recorded)
                    else "without it"}


def features(way, leg, end, frame, kind):
    """All that an endpoint can tell about a packet, in words that are the same in every run."""
    header, datagram = Ether(frame).payload, parse(frame[14:])
    body, subject = datagram.body, "a SYN-ACK" if kind == "SYN-ACK" else "a packet"
    found = header_features(way, header) | {"checksum": "right" if is_sound(datagram) else "wrong"}
    if kind in ("datagram", "SYN") and end == "the server":
        found["source port"] = "the client's" if word(body, 0) == leg.sport else "another"
        found["identification"] = "kept" if way.family == 6 or header.id == ID else "new"
    if datagram.protocol == socket.IPPROTO_TCP:
        options = dict(TCP(body).options)
        found["TCP options"] = " ".join(sorted(options.keys() - {"NOP"})) or "none"
        found |= {"MSS": options["MSS"]} if "MSS" in options else {}
    else:
        found["size"] = len(body)
    if kind in ERRORS:
        subject, quote = "an ICMP error", (IP if way.family == 4 else IPv6)(body[8:])
        found["MTU"] = word(body, 6)
        found["quoted addresses"] = way.roles.get(quote.src), way.roles.get(quote.dst)
        if end == "the client":
            found["quoted port"] = leg.sport.to_bytes(2, "big") in parse(body[8:]).body[:6]
    return {f"The {name} of {subject}": value for name, value in found.items()}


def hear(way, leg):
    """Pairs of an event, such as "server: SYN", and its features."""
    events = []
    for end, frame in way.hear():
        if kind := kind_of(parse(frame[14:]), way.family):
            events.append((f"{kind} to {end}", features(way, leg, end, frame, kind)))
    return events


def new_leg(way, port=ECHO):
    return Leg("", way.client.ip[way.family], next(way.topology.ports), way.target, port)


def send(way, make):
    leg = new_leg(way)
    made = make(leg) or []
    for packet in made if isinstance(made, list) else [made]:
        way.send(bytes(packet))
    return hear(way, leg)


def knock_from_outside(way):
    public = way.topology.right.address(way.family, 1)
    leg = new_leg(way).but(src=way.server.ip[way.family], dst=public)
    if way.mode == "masquerade":
        way.server.inject(bytes(tcp(leg)), leg.dst)
    return hear(way, leg)


def narrow_path(way):
    router, route = way.topology.router, f"{way.topology.server.ip[way.family]} dev eth1"
    router.configure(f"route add {route} mtu lock 1300")
    events = send(way, lambda leg: udp(leg, DATA[:1400]))
    router.configure(f"route delete {route}")
    return events


def connect(way, leg, mss=0):
    with listen(way.server, leg.dport) as listener:
        near = way.client.bound(socket.SOCK_STREAM, leg.src, leg.sport)
        near.setsockopt(socket.SOL_TCP, socket.TCP_MAXSEG, mss)
        near.connect((leg.dst, leg.dport))
        return near, accept(listener)


def slip_in(way, make):
    leg = new_leg(way, LISTENING)
    # A larger one would teach weir's SYN proxy the server's MSS, which Linux's cannot learn.
    near, far = connect(way, leg, mss=1200)
    answer = next(segment for end, frame in way.hear() if end == "the client"
                  and (segment := Ether(frame).getlayer(TCP)) and segment.flags.S)
    way.send(bytes(make(leg, answer.ack, (answer.seq + 1) % 2**32)))
    events = [(event, {}) for event, _ in hear(way, leg)]
    if outcome(lambda: near.sendall(b"alive") or far.recv(5)) != b"alive":
        events.append(("a broken connection", {}))
    abort(near)
    abort(far)
    way.hear()
    return events


def outcome(action):
    try:
        return action()
    except OSError as error:
        return errno.errorcode.get(error.errno, "timeout")


def use_sockets(way):
    near, far = connect(way, new_leg(way, LISTENING))
    seen = {"The server's peer": way.roles[plain(far.getpeername())[0]]}
    for name, end in (("client", near), ("server", far)):
        seen[f"The options that the {name} ends up with"] = " ".join(sorted(tcp_options(end)))
        seen[f"The {name}'s MSS"] = end.getsockopt(socket.SOL_TCP, socket.TCP_MAXSEG)
    near.sendall(b"question")
    near.shutdown(socket.SHUT_WR)
    assert read_all(far) == b"question"
    far.sendall(b"answer")
    far.close()
    assert read_all(near) == b"answer"
    near.close()
    for order in (1, -1):
        # Only the client speaks: Linux's SYN proxy misnumbers the RST of a server that has.
        near, far = connect(way, new_leg(way, LISTENING))
        near.sendall(b"last words")
        assert far.recv(10) == b"last words"
        quitter, other = (near, far)[::order]
        abort(quitter)
        with other:
            assert outcome(lambda: other.recv(1)) == "ECONNRESET"
    assert exchange(way.client.connect(way.target, ECHO), DATA) == DATA
    seen["A closed port"] = outcome(lambda: way.client.connect(way.target, CLOSED).recv(1))
    return [("connection", seen)]


def observe(topology):
    seen = {}
    for key in WAYS:
        with closing(Way(topology, *key)) as way:
            seen |= {(name, *key): send(way, make) for name, make in PACKETS.items()}
            seen["A SYN from outside", *key] = knock_from_outside(way)
            seen["A datagram over a later MTU", *key] = narrow_path(way)
            seen |= {(name, *key): slip_in(way, make) for name, make in BLIND.items()}
    for family in FAMILIES:
        topology.client.run("ip", f"-{family}", "route", "flush", "cache")
    # Last, because their late acknowledgments would be heard by the others.
    for key in WAYS:
        with closing(Way(topology, *key)) as way:
            seen["A connection", *key] = use_sockets(way)
    return seen


def compare(name, linux, weir):
    """Yields what differs, and how it is with each."""
    if [event for event, _ in linux] != [event for event, _ in weir]:
        yield name, *(", ".join(event for event, _ in side) or "nothing" for side in (linux, weir))
        return
    for (_, theirs), (_, ours) in zip(linux, weir):
        for feature in theirs.keys() & ours.keys():
            if theirs[feature] != ours[feature]:
                yield feature, str(theirs[feature]), str(ours[feature])


def documented():
    """The rows of the table, one for each traffic, mode and family."""
    section = (ROOT / "docs/compatibility.md").read_text().split("| Traffic |")[1].split("\n\n")[0]
    for row in section.splitlines()[2:]:
        names, where, linux, weir = (cell.strip() for cell in row.split("|")[1:5])
        words = where.replace("`", "").split(", ")
        modes = [mode for mode in MODES if {mode, "all"} & set(words)
                 or ("services" in words and mode in SERVICES)]
        families = [family for family in FAMILIES if f"IPv{family}" in words] or FAMILIES
        yield from itertools.product(names.split("; "), [linux], [weir], modes, families)


@pytest.fixture(scope="module")
def observations():
    sides = []
    for is_weir in (False, True):
        with Lab() as lab:
            sides.append(observe(Topology(lab, is_weir)))
    return sides


def test_both_gateways_carry_the_ordinary_traffic(observations):
    """Two that carried nothing would not differ either."""
    expected = {"A datagram": {"datagram to the server", "datagram to the client"},
                "Fragments in reverse": {"fragment to the server", "fragment to the client"},
                "A datagram with a TTL of 1": {"time exceeded to the client"},
                "A datagram for a closed port": {"port unreachable to the client"}}
    for seen, (name, events), way in itertools.product(observations, expected.items(), WAYS):
        assert events <= {event for event, _ in seen[name, *way]}, (name, way)


def test_the_endpoints_see_only_the_documented_differences(observations):
    linux, weir = observations
    found = {(*difference, *way) for name, *way in linux
             for difference in compare(name, linux[name, *way], weir[name, *way])}
    assert sorted(found - set(documented())) == [], "these are not documented"
    assert sorted(set(documented()) - found) == [], "these no longer differ"
