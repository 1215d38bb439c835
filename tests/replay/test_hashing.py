"""What the choice of a hashing scheduler depends on, from the configuration to the packets."""

from ipaddress import IPv4Address

import pytest

from lab import VIP
from lab.scripted_tcp import datagram, service, target_of

CLIENTS = [str(IPv4Address("198.18.0.1") + number) for number in range(200)]


def servers(count, port):
    return [f"10.0.0.{number + 101}:{port}" for number in range(count)]


def udp(port, backends, scheduler="source-hash"):
    return service(4, "dnat", backends, port, protocol="udp", scheduler=scheduler)


def chosen(weir, port):
    sent = weir.send(*(datagram((client, 5000), (VIP[4], port)) for client in CLIENTS))
    by_client = {packet.payload.src: target_of(packet)[0] for packet in sent}
    return [by_client[client] for client in CLIENTS]


@pytest.mark.parametrize("scheduler", ["source-hash", "maglev"])
def test_a_129th_backend_moves_few_clients_and_a_backup_none(start_alone, scheduler):
    backup = {"address": "10.0.0.9:53", "backup": True}
    before, grown, backed = (
        chosen(start_alone(dns=udp(53, backends, scheduler)), 53)
        for backends in (servers(128, 53), servers(129, 53), [backup, *servers(128, 53)]))
    assert sum(old != new for old, new in zip(before, grown)) <= len(CLIENTS) / 20
    assert backed == before


def test_ike_and_its_nat_traversal_reach_the_same_server(start):
    weir = start(ike=udp(500, servers(2, 500)), esp=udp(4500, servers(2, 4500)[::-1]))
    first = chosen(weir, 500)
    assert chosen(weir, 4500) == first and len(set(first)) == 2
