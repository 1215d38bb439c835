"""When a new flow may be refused for want of a port: only if none can be spared."""

import socket
import struct
from collections import Counter
from dataclasses import dataclass, field

import pytest

from lab import VIP
from lab.checksums import checksum, word
from lab.packets import resealed, with_word
from lab.rows import framed
from lab.scripted_tcp import service

MAPPINGS = ["endpoint-independent", "per-destination"]
FIN, SYN, RST, ACK = 1, 2, 4, 16
every_mapping = pytest.mark.parametrize("mapping", MAPPINGS)


@dataclass
class Leg:
    src: str
    sport: int
    dst: str
    dport: int
    shift: int = field(default=0, compare=False)  # of the client's sequence numbers

    @property
    def back(self):
        return Leg(self.dst, self.dport, self.src, self.sport, self.shift)


def packet(leg, number, flags=None, seq=0, ack=0):
    """UDP, or with flags TCP. Much quicker than scapy. The number is in the last two bytes."""
    ports = struct.pack("!HH", leg.sport, leg.dport)
    if flags is None:
        protocol, at, body = 17, 6, ports + struct.pack("!HHH", 10, 0, number)
    else:
        protocol, at = 6, 16
        body = ports + struct.pack("!IIBBHHH", seq, ack + leg.shift, 0x50, flags, 1000, 0, number)
    addresses = socket.inet_aton(leg.src) + socket.inet_aton(leg.dst)
    total = checksum(addresses + struct.pack("!HH", protocol, len(body)) + body) or 0xffff
    header = struct.pack("!BBHIBBH", 0x45, 0, 20 + len(body), 0, 64, protocol, 0) + addresses
    return framed(resealed(header + with_word(body, at, total)))


def send(weir, legs, *segment):
    """Each leg as its packet left, or None if it was dropped."""
    left = [None] * len(legs)
    for _, data in weir.exchange([packet(leg, n, *segment) for n, leg in enumerate(legs)]):
        end = 14 + word(data, 16)
        if data[23] == 17 or data[47] == segment[0]:
            shift = int.from_bytes(data[38:42], "big") - segment[1] if segment else 0
            left[word(data, end - 2)] = Leg(socket.inet_ntoa(data[26:30]), word(data, 34),
                                            socket.inet_ntoa(data[30:34]), word(data, 36), shift)
    return left


def answer(weir, left, *segment):
    return send(weir, [leg.back for leg in left], *segment)


def connect(weir, legs):
    """The pairs of inside and outside legs that were established."""
    pairs = [pair for pair in zip(legs, send(weir, legs, SYN, 1000), strict=True) if pair[1]]
    assert all(answer(weir, [far for _, far in pairs], SYN | ACK, 5000, 1001))
    assert all(send(weir, [near for near, _ in pairs], ACK, 1001, 5001))
    return pairs


def close(weir, pairs):
    near, far = zip(*pairs, strict=True)
    assert all(send(weir, near, FIN | ACK, 1001, 5001) + answer(weir, far, FIN | ACK, 5001, 1002)
               + send(weir, near, ACK, 1002, 5002))


def are_alive(weir, pairs):
    return answer(weir, [far for _, far in pairs], ACK, 5001, 1001) == [
        near.back for near, _ in pairs]


def leg(host, port, server=1, server_port=7000):
    return Leg(f"10.1.{host // 256}.{host % 256}", port, f"203.0.114.{server}", server_port)


def gateway(ports="1024-65535", addresses="198.51.100.16", **rule):
    return {"memory": {"flows": 65536},
            "routes": [{"to": "0.0.0.0/0", "via": "198.51.100.254"},
                       {"to": "10.1.0.0/16", "via": "10.0.0.254"}],
            "pools": {"public": {"addresses": [addresses], "ports": ports}},
            "snat": {"office": {"from": ["10.1.0.0/16"], "out": "wan", "pool": "public",
                                **{key.replace("_", "-"): value for key, value in rule.items()}}}}


@pytest.mark.parametrize("mapping, servers", [(MAPPINGS[0], 200), (MAPPINGS[0], 1),
                                              (MAPPINGS[1], 1)])
def test_closed_connections_give_up_their_ports(start, mapping, servers):
    weir = start(gateway("2000-2599", mapping=mapping))
    lasting = connect(weir, [leg(99, 9000 + n) for n in range(20)])
    for second in range(5):
        legs = [leg(n % 50 + 1, 30000 + second * 400 + n, n % servers + 1) for n in range(400)]
        pairs = connect(weir, legs)
        assert len(pairs) == 400
        close(weir, pairs)
        weir.wait(1)
    assert are_alive(weir, lasting)
    assert weir.finish().drops == {}


def test_reset_connections_give_up_their_ports(start):
    weir = start(gateway("2000-2099"))
    for turn in range(3):
        legs = [leg(1, 30000 + turn * 100 + n) for n in range(100)]
        assert all(answer(weir, send(weir, legs, SYN, 1000), RST | ACK, 0, 1001))
    assert weir.finish().drops == {}


@every_mapping
def test_reserved_ports_do_not_hide_the_rest_of_a_port_s_own_address(start_alone, mapping):
    """Replay has no kernel, so a service takes the ports that Linux would. 36,280 are left."""
    weir = start_alone(gateway(addresses="198.51.100.1", mapping=mapping),
                       kernel=service(mode="dnat", protocol="udp",
                                      listen="198.51.100.1:32768-60999"))
    for first in range(0, 34000, 1000):
        assert all(send(weir, [leg(n % 50 + 1, 40000 + n // 50)
                               for n in range(first, first + 1000)]))
        weir.wait(0.5)


@every_mapping
def test_a_host_that_takes_every_port_does_not_shut_out_its_neighbors(start, mapping):
    weir = start(gateway("2000-2499", "198.51.100.16/30", mapping=mapping))
    hog = send(weir, [leg(1, 10000 + n) for n in range(600)])
    assert len({each.src for each in hog if each}) == 1
    assert all(answer(weir, [each for each in hog if each]))
    for port in (5000, 5001):
        legs = [leg(host, port) for host in range(2, 202)]
        others = send(weir, legs)
        assert all(others)
        assert answer(weir, others) == [each.back for each in legs]


def test_a_hog_cannot_take_back_its_neighbors_ports(start):
    weir = start(gateway("2000-2499"))
    send(weir, [leg(1, 10000 + n) for n in range(500)])
    legs = [leg(host, 5000 + n, 2) for host in range(2, 12) for n in range(20)]
    others = send(weir, legs)
    assert all(others)
    send(weir, [leg(1, 20000 + n, 2) for n in range(500)])
    assert answer(weir, others) == [each.back for each in legs]


def test_established_connections_of_one_host_leave_ports_for_others(start):
    weir = start(gateway("2000-2511"))
    hog = [pair for first in range(0, 520, 10)
           for pair in connect(weir, [leg(1, 10000 + first + n) for n in range(10)])]
    assert len(connect(weir, [leg(host, 5000) for host in range(2, 22)])) == 20
    assert len(hog) > 450 and are_alive(weir, hog)


@pytest.mark.parametrize("step", [1, 2, 8, 64, 256])
def test_hosts_spread_evenly_however_they_are_numbered(start_alone, step):
    weir = start_alone(gateway(addresses="198.51.100.16/29"))
    used = Counter(each.src for each in send(weir, [leg(2 + n * step, 5000) for n in range(200)]))
    assert len(used) == 8 and 13 <= min(used.values()) and max(used.values()) <= 37


@pytest.mark.parametrize("server_port, patience", [(53, 10), (7000, 120)])
@every_mapping
def test_idle_datagram_flows_give_way_in_a_full_pool(start, mapping, server_port, patience):
    weir = start(gateway("2000-2099", mapping=mapping))
    legs = [leg(1, 10000 + n, 1, server_port) for n in range(100)]
    left = send(weir, legs)
    weir.wait(patience - 2)
    assert send(weir, [leg(1, 9999, 1, server_port)]) == [None]
    assert send(weir, legs[:50]) == left[:50]
    weir.wait(4)
    assert all(send(weir, [leg(1, 20000 + n, 1, server_port) for n in range(20)]))
    assert answer(weir, left[:50]) == [each.back for each in legs[:50]]


def queries(first, count):
    return [Leg(f"192.0.2.{n % 200 + 1}", 10000 + n, VIP[4], 53)
            for n in range(first, first + count)]


def test_the_idlest_flow_of_a_backend_gives_way(start):
    weir = start({"pools": {"local": {"ports": "2000-2599"}}},
                 dns=service(port=53, protocol="udp"))
    [steady] = send(weir, queries(0, 1))
    for second in range(1, 21):
        legs = queries(second * 60, 60)
        left = send(weir, legs)
        assert all(left) and answer(weir, left) == [each.back for each in legs]
        assert answer(weir, [steady]) == [queries(0, 1)[0].back]
        weir.wait(1)


def test_a_flow_that_may_still_get_its_answer_keeps_its_port(start):
    weir = start({"pools": {"local": {"ports": "2000-2099"}}},
                 dns=service(port=53, protocol="udp"))
    left = send(weir, queries(0, 100))
    weir.wait(3)
    assert send(weir, queries(100, 1)) == [None]
    assert answer(weir, left) == [each.back for each in queries(0, 100)]


@pytest.mark.parametrize("limit", ["host_flows", "host_ports"])
@every_mapping
def test_closed_connections_do_not_count_against_a_host(start, mapping, limit):
    weir = start(gateway(mapping=mapping, **{limit: 10}))
    for turn in range(3):
        pairs = connect(weir, [leg(1, 10000 + turn * 20 + n) for n in range(12)])
        assert len(pairs) == 10
        close(weir, pairs)
    assert weir.finish().drops == {"host-limit": 6}


def test_finished_queries_make_way_in_a_full_table(start):
    weir = start({"memory": {"flows": 1500}}, dns=service(port=53, protocol="udp"), web=service())
    [steady] = send(weir, queries(0, 1))
    for second in range(1, 41):
        legs = queries(second * 60, 60)
        left = send(weir, legs)
        assert all(left) and answer(weir, left) == [each.back for each in legs]
        assert answer(weir, [steady]) == [queries(0, 1)[0].back]
        weir.wait(1)
    assert len(connect(weir, [Leg("192.0.2.1", 5000 + n, VIP[4], 80) for n in range(20)])) == 20
