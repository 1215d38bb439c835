"""Services, source NAT and static NAT on one public address."""

import pytest

from lab.daemon import merged
from lab.gateway_fixture import (INSIDE, OUTSIDE, PORTS, PUBLIC, REMOTE, STATIC, TARGET, handshake,
                                 office, outward, segment, static, towards)
from lab.packets import Leg, udp
from lab.rows import Path, check
from lab.support import FAMILIES, endpoint

every_family = pytest.mark.parametrize("family", FAMILIES)
every_mapping = pytest.mark.parametrize("mapping", ["endpoint-independent", "per-destination"])


def forward(public, port, backend, protocols=("tcp", "udp")):
    return {"services": {protocol: {"listen": endpoint(public, port), "protocol": protocol,
                                    "mode": "dnat", "backends": [backend]}
                         for protocol in protocols}}


def exchange(path):
    return [*handshake(path), path.back.row(segment("PA", 5001, 1001, data=b"hello")),
            path.row(udp), path.back.row(udp)]


@every_family
@every_mapping
@pytest.mark.parametrize("inside_port", [51820, 500])
def test_a_host_sends_from_the_port_that_is_forwarded_to_it(family, mapping, inside_port):
    first = towards(outward(family, inside_port, 51820), dport=6000)
    second = towards(first, dport=6001)
    config = office(mapping=mapping) | forward(PUBLIC[family], 51820,
                                               endpoint(INSIDE[family], inside_port))
    check(config, exchange(first) + exchange(second.back))


def test_another_host_does_not_get_a_forwarded_port():
    config = office("51820-51821") | forward(PUBLIC[4], 51820, "10.0.0.9")
    check(config, exchange(outward(4, 51820, 51821)))


@every_family
@every_mapping
def test_hosts_connect_out_from_an_address_whose_every_port_is_forwarded(family, mapping):
    config = office("4000-4001", mapping=mapping) | forward(PUBLIC[family], "*", INSIDE[family])
    neighbor = outward(family, 4001)
    neighbor = Path(neighbor.near.but(src=INSIDE[family][:-1] + "6"), neighbor.far)
    rows = exchange(outward(family, 4000)) + exchange(outward(family, 80).back)
    check(config, rows + exchange(neighbor))


@every_family
@pytest.mark.parametrize("port", ["*", 4000, "3000-5000"])
def test_a_static_host_connects_out_from_a_port_that_a_service_has(family, port):
    for backend in (TARGET[family], INSIDE[family]):
        check(PORTS | STATIC | forward(OUTSIDE[family], port, backend), exchange(static(family)))


def test_a_nat64_rule_follows_the_route_to_the_embedded_address():
    config = merged(PORTS, {
        "routes": [*PORTS["routes"], {"to": "192.0.2.0/24", "via": "10.0.1.254"}],
        "pools": {"wan": {"addresses": [PUBLIC[4]]}, "dmz": {"addresses": ["10.0.1.16"]}},
        "nat64": {port: {"out": port, "pool": port} for port in ("wan", "dmz")}})
    check(config, [
        Path(Leg("lan", INSIDE[6], 4000, embedded, 7000), Leg(port, public, 4000, remote, 7000)
             ).row(udp)
        for embedded, port, public, remote in (("64:ff9b::cb00:7105", "wan", PUBLIC[4], REMOTE[4]),
                                               ("64:ff9b::c000:205", "dmz", "10.0.1.16",
                                                "192.0.2.5"))])
