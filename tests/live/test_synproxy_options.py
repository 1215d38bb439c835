"""Whatever options each end has, streams cross the SYN proxy intact over bad links."""

import itertools

import pytest
from lab import FAMILIES, VIP, Lab, Site, TcpServer, payload
from lab.relay import Lossy
from lab.traffic import exchange, tcp_options

SYSCTLS = {"sack": "tcp_sack", "timestamps": "tcp_timestamps", "wscale": "tcp_window_scaling"}
CHOICES = [set(chosen) for count in range(4) for chosen in itertools.combinations(SYSCTLS, count)]
KINDS = list(itertools.product(["fullnat", "dnat"], FAMILIES))
# Each case has a service of its own, which has learned nothing yet about its backend.
CASES = [pytest.param(1000 + 8 * row + column, *KINDS[(row + column) % 4], client, server,
                      id=f"client({'+'.join(sorted(client))})-server({'+'.join(sorted(server))})")
         for row, client in enumerate(CHOICES) for column, server in enumerate(CHOICES)]


def allow(host, options):
    host.sysctl({f"ipv4.{key}": int(option in options) for option, key in SYSCTLS.items()})


@pytest.fixture(scope="module")
def site():
    with Lab() as lab:
        wires = Lossy(0.01), Lossy(0.01)
        site = Site(lab, client_wire=wires[0], server_wire=wires[1])
        # Unequal buffers make the two ends choose unequal window scales.
        site.server.sysctl({"ipv4.tcp_rmem": "4096 131072 400000"})
        for host, network in [(site.client, site.wan), (site.server, site.lan)]:
            host.hurry_retransmissions(network)
        TcpServer(site.server, 7)
        services = {f"echo{port}": site.service(family, port, mode, 7, synproxy="always")
                    for port, mode, family, _, _ in (case.values for case in CASES)}
        # One worker, because each learns about the backends for itself.
        site.weir(workers=1, sack=site.service(4, 7, synproxy="always"), **services)
        yield site
        assert all(wire.fates["lost"] and wire.fates["delayed"] for wire in wires)


@pytest.mark.parametrize("port, mode, family, client, server", CASES)
def test_streams_arrive_intact(site, port, mode, family, client, server):
    allow(site.client, client)
    allow(site.server, server)
    # Only the second connection is offered what the backend really has.
    for data in (payload(120_000, 1), payload(120_000, 2)):
        connection = site.client.connect(VIP[family], port)
        agreed = tcp_options(connection)
        assert exchange(connection, data) == data
    # weir rescales windows, so the client keeps scaling even if the backend has none.
    assert agreed == client & (server | {"wscale"})


def test_both_ends_recover_by_sack(site):
    hosts = site.client, site.server
    for host in hosts:
        allow(host, SYSCTLS)
    names = ("TcpExtTCPSackRecovery", "TcpExtTCPSACKDiscard", "TcpInCsumErrors",
             "TcpExtTCPSackShifted", "TcpExtTCPSackMerged", "TcpExtTCPSackShiftFallback")
    before = [[host.counter(name) for name in names] for host in hosts]
    data = payload(3_000_000)
    assert exchange(site.client.connect(VIP[4], 7), data) == data
    for host, counts in zip(hosts, before):
        recoveries, discarded, bad_checksums, *used = (host.counter(name) - count
                                                       for name, count in zip(names, counts))
        # Reordering alone makes the odd block stale; untranslated edges would spoil them all.
        assert recoveries > 0 and discarded < sum(used) and bad_checksums == 0
