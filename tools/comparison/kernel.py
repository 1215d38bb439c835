"""What a packet costs the kernel, between two veth pairs.

Linux forwards a frame from a veth before the sender's system call returns. So the cost is the time
in that call, less the time that the same frames take over a bare veth pair.
"""

import re
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lab import Lab, Namespace
from lab.network import veth

from . import layout
from .generator import Generator, Timing, generator
from .machine import at_least, read_number
from .model import BYTES, CYCLES, MPPS, Failure, Figures, Settings, Trial, summary

ROUND, ROUNDS, MTU = 16384, 24, 1500
BUCKETS = Path("/proc/sys/net/netfilter/nf_conntrack_buckets")
BUCKET_SIZE = 8
TIMEOUT = 86400  # however slow the machine, no flow ends in the middle of a trial
TO_SERVICE = f"ip daddr {layout.SERVICE} tcp dport {layout.SERVICE_PORT}"

DNAT = """
table ip compare {{
    chain destination {{
        type nat hook prerouting priority dstnat
        ip daddr {service} tcp dport {port} dnat to {backend}
    }}
}}
"""
SNAT = """
table ip compare {{
    chain source {{
        type nat hook postrouting priority srcnat
        {match} snat to {pool}
    }}
}}
"""
# As in nft's manual, for a service that is routed through.
SYNPROXY = f"""
table ip compare {{
    chain untracked {{
        type filter hook prerouting priority raw
        {TO_SERVICE} tcp flags syn notrack
    }}
    chain proxied {{
        type filter hook forward priority filter
        {TO_SERVICE} ct state invalid,untracked synproxy mss 1460 wscale 7 timestamp sack-perm
    }}
}}
"""


def fullnat(service: str, port: int, backend: str, pool: str) -> str:
    return (DNAT.format(service=service, port=port, backend=backend) +
            SNAT.format(match="ct status dnat", pool=pool))


def backends_in_turn() -> str:
    backends = ", ".join(f"{number}: {each}" for number, each in enumerate(layout.BACKENDS))
    return f"numgen inc mod {len(layout.BACKENDS)} map {{ {backends} }} : {layout.BACKEND_PORT}"


# By the generator's name for each, from the number of flows.
RULES: dict[str, Callable[[int], str]] = {
    "fullnat": lambda flows: fullnat(layout.SERVICE, layout.SERVICE_PORT, backends_in_turn(),
                                     layout.pool(flows)),
    "dnat": lambda _: DNAT.format(service=layout.SERVICE, port=layout.SERVICE_PORT,
                                  backend=backends_in_turn()),
    "snat": lambda flows: SNAT.format(match=f"ip saddr {layout.SIDES[0].beyond}",
                                      pool=layout.pool(flows)),
}


@contextmanager
def conntrack_sized_for(flows: int) -> Iterator[None]:
    """Two entries a flow go in its table. Linux has one size for all namespaces."""
    with (at_least("net.netfilter.nf_conntrack_max", 2 * flows),
          at_least("net.netfilter.nf_conntrack_buckets", 2 * flows)):
        yield


def rounds(settings: Settings, load: Generator, command: str) -> list[Timing]:
    counts = [1024] if settings.quick else [ROUND] * ROUNDS
    return [load.order(command, count) for count in counts]


def bare_cost(settings: Settings, namespace: Namespace) -> float:
    veth((namespace, "near"), (namespace, "far"), MTU)
    with generator(namespace, "wire", 1000, "near", "far") as load:
        load.establish()
        return statistics.median(each.send_cycles / each.packets
                                 for each in rounds(settings, load, "talk"))


@contextmanager
def router(lab: Lab, rules: str, flows: int, kind: str = "fullnat") -> Iterator[Generator]:
    lab.gateway.sysctl({"ipv4.ip_forward": 1, "ipv6.conf.default.disable_ipv6": 1})
    for side in layout.SIDES:
        veth((lab.gateway, side.name), (lab.switch, side.name), MTU)
        lab.gateway.configure(
            f"link set {side.name} address {side.mac}",
            f"address add {side.address} dev {side.name}",
            f"neighbor add {side.router} lladdr {side.router_mac} dev {side.name}",
            f"route add {side.beyond} via {side.router}")
    lab.gateway.nft(rules)
    lab.gateway.sysctl({f"netfilter.nf_conntrack_{name}": TIMEOUT for name in
                        ("udp_timeout", "udp_timeout_stream", "tcp_timeout_syn_sent")})
    with generator(lab.switch, kind, flows, *(side.name for side in layout.SIDES)) as load:
        yield load


def net_cost(timings: list[Timing], bare: float) -> Figures:
    # On a busy machine the difference can be anything, and a rate needs it to be positive.
    costs = [max(each.send_cycles / each.packets - bare, 1) for each in timings]
    tsc_hz = sum(each.cycles for each in timings) / sum(each.seconds for each in timings)
    return summary(CYCLES, *costs) | summary(MPPS, *(tsc_hz / cost / 1e6 for cost in costs))


def slab_bytes() -> int:
    found = re.search(r"SUnreclaim: +(\d+) kB", Path("/proc/meminfo").read_text())
    assert found, "/proc/meminfo has no SUnreclaim"
    return 1024 * int(found[1])


def nftables_nat(kind: str, wanted_flows: int) -> Trial:
    def run(settings: Settings) -> Figures:
        flows = settings.flows(wanted_flows)
        with conntrack_sized_for(flows), Lab() as lab:
            bare = bare_cost(settings, lab.switch)
            with router(lab, RULES[kind](flows), flows, kind) as load:
                load.order("open", 1)  # the generator's own memory is now taken
                before = slab_bytes()
                load.establish()
                memory = slab_bytes() - before + BUCKET_SIZE * read_number(BUCKETS)
                timings = rounds(settings, load, "talk")
            held = int(lab.gateway.run("sysctl", "-n", "net.netfilter.nf_conntrack_count"))
        if held != flows:
            raise Failure(f"conntrack holds {held} flows, not {flows}")
        return net_cost(timings, bare) | summary(BYTES, memory / flows)

    return Trial(run)


def nftables_synproxy() -> Trial:
    def run(settings: Settings) -> Figures:
        with Lab() as lab:
            bare = bare_cost(settings, lab.switch)
            lab.gateway.sysctl({"netfilter.nf_conntrack_tcp_loose": 0})
            with router(lab, SYNPROXY, 1) as load:
                return net_cost(rounds(settings, load, "flood"), bare)

    return Trial(run)
