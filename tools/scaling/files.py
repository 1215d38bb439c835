"""Configurations and imports, with each kind of list near its limit."""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from ipaddress import IPv4Address

from lab import program

from .cost import Cost

PORT = "ports: {wan: {device: tap:wan, addresses: [10.0.0.1/8]}}\n"
CLUSTER = """cluster:
  node: a
  key-file: key
  nodes: {a: {address: 10.9.0.1:1, backup: b}, b: {address: 10.9.0.2:1, backup: a}}
"""


def inside(index: int) -> IPv4Address:
    return IPv4Address("10.16.0.0") + index


def outside(index: int) -> IPv4Address:
    return IPv4Address("32.0.0.0") + index


def section(key: str, lines: Iterable[str]) -> str:
    return f"{key}:\n" + "".join(f"  {line}\n" for line in lines)


def listed(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def ports(count: int) -> str:
    """Each has 64 subnets."""
    devices = ["tap:wan"] + [f"{{parent: p0, vlan: {i}}}" for i in range(1, count)]
    return section("ports", (
        f"p{i}: {{device: {device}, addresses: "
        f"{listed(f'{inside((64 * i + j) * 4 + 1)}/30' for j in range(64))}}}"
        for i, device in enumerate(devices)))


def services(count: int, settings: Callable[[int], str]) -> str:
    return section("services", (f"s{i}: {{listen: {outside(i)}:80, {settings(i)}}}"
                                for i in range(count)))


def backends(count: int, each: int) -> str:
    return PORT + services(count, lambda i: "mode: dnat, backends: " + listed(
        inside(i * each + j) for j in range(each)))


def pools(count: int) -> str:
    """Each serves two services."""
    return (section("pools", (f"pool{i}: {{addresses: {outside(65536 + i)}}}"
                              for i in range(count)))
            + services(2 * count, lambda i: f"mode: dnat, pool: pool{i // 2}"))


def rules(count: int) -> str:
    """Each has its own ports on the same 16 addresses."""
    addresses = listed(outside(2 * i) for i in range(16))
    return (PORT + section("pools", (f"p{i}: {{addresses: {addresses}, ports: {i + 1024}}}"
                                     for i in range(count)))
            + section("snat", (f"r{i}: {{from: {inside(i)}, out: wan, pool: p{i}}}"
                               for i in range(count))))


def shared_pools(count: int) -> str:
    """All have the same 256 addresses and a service each. One rule owns other ports of them."""
    addresses = f"{outside(65536)}/24"
    return (PORT + section("pools", [f"own: {{addresses: {addresses}, ports: 1-1023}}"] + [
        f"p{i}: {{addresses: {addresses}}}" for i in range(count)])
        + services(count, lambda i: f"pool: p{i}")
        + section("snat", [f"r: {{from: {inside(0)}, out: wan, pool: own}}"]))


def static_rules(count: int) -> str:
    """There is a port for every thousand."""
    return ports(count // 1000) + section("static-nat", (
        f"r{i}: {{inside: {inside(2 * i)}/31, outside: {outside(2 * i)}/31, out: p{i // 1000}}}"
        for i in range(count)))


def keepalived(count: int) -> str:
    """Each has ten servers, and shares its local addresses with two others."""
    servers = "".join(f"real_server {inside(j)} 80 {{\nweight 1\nTCP_CHECK {{\n}}\n}}\n"
                      for j in range(10))
    return "".join(f"local_address_group g{i} {{\n{inside(100 + i // 3)}\n}}\n"
                   f"virtual_server {outside(i)} 80 {{\nlb_kind FNAT\nladdr_group_name g{i}\n"
                   f"{servers}}}\n" for i in range(count))


def ipvsadm(count: int) -> str:
    return f"-A -t {outside(0)}:80 -s wrr\n" + "".join(
        f"-a -t {outside(0)}:80 -r {inside(i)}:80 -m -w 1\n" for i in range(count))


CASES: dict[str, tuple[int, Callable[[int], str]]] = {
    "ports": (250, ports),
    "routes": (65000, lambda n: PORT + section("routes", (
        f"- {{to: {outside(i << 8)}/24, via: {inside(i)}}}" for i in range(n)))),
    "neighbors": (65000, lambda n: PORT + section("neighbors", (
        f"{inside(i)}: 02:00:00:00:00:01" for i in range(n)))),
    "services": (10000, lambda n: backends(n, 10)),
    "backends": (65000, lambda n: backends(1, n)),
    "prefixes": (1000000, lambda n: PORT + services(1, lambda _: "mode: dnat, deny: " + listed(
        f"{outside(i << 8)}/24" for i in range(n)))),
    "pools": (4000, lambda n: PORT + pools(n)),
    "pools in a cluster": (4000, lambda n: CLUSTER + ports(n // 16) + pools(n)),
    "pools that share 256 addresses": (4000, shared_pools),
    "pool addresses": (1000000, lambda n: PORT + section("pools", [
        f"p: {{addresses: {outside(0)}-{outside(n - 1)}}}"])),
    "snat rules": (1000, rules),
    "static-nat rules": (250000, static_rules),
    "anchors": (250000, lambda n: PORT + "x-a: " + listed(f"&a{i} x, *a{i}" for i in range(n))),
    "import: keepalived services": (10000, keepalived),
    "import: ipvsadm servers": (65000, ipvsadm),
}


def children_cpu_ms() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (usage.ru_utime + usage.ru_stime)


def measure(name: str, scale: int) -> list[Cost]:
    """GNU time starts the program, or its peak would include Python's."""
    limit, write = CASES[name]
    items = limit * scale // 10
    command = [program("weir"), "import"] if "import" in name else [program("tests/rewrite_config")]
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(write(items))
        file.flush()
        before = children_cpu_ms()
        done = subprocess.run(["time", "-f", "%M", *command, file.name],
                              stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{name}: {done.stderr[:1000]}")
    return [Cost(name, items, children_cpu_ms() - before, int(done.stderr.split()[-1]) / 1024)]
