"""A gateway for replay tests, and a path through it in every mode.

Each pool of `EVERY_MODE` has one port, so that what leaves is known to the byte.
"""

from typing import Any

from .daemon import merged
from .packets import Leg, Maker, tcp
from .rows import Path, Row
from .site import hyphenated
from .support import Json, endpoint

REMOTE = {4: "203.0.113.5", 6: "2001:db8:9::5"}
INSIDE = {4: "10.0.0.5", 6: "fd00::5"}
PUBLIC = {4: "198.51.100.16", 6: "2001:db8:1::16"}
TARGET = {4: "10.0.1.133", 6: "fd00:0:0:1::1:85"}  # behind static NAT, as OUTSIDE
OUTSIDE = {4: "192.0.2.5", 6: "2001:db8:5::85"}
SERVICE = {4: "198.51.100.80", 6: "2001:db8:1::80"}
BACKEND = {4: "10.0.0.200", 6: "fd00::1:200"}
LOCAL = {4: "10.0.0.100", 6: "fd00::1:100"}
OWN = {"wan": {4: "198.51.100.1", 6: "2001:db8:1::1"}, "lan": {4: "10.0.0.1", 6: "fd00::1:1"},
       "dmz": {4: "10.0.1.1", 6: "fd00:0:0:1::1"}}

PORTS: Json = {
    "ports": {name: {"device": f"tap:{name}", "addresses": [f"{own[4]}/24", f"{own[6]}/64"]}
              for name, own in OWN.items()},
    "routes": [{"to": "0.0.0.0/0", "via": "198.51.100.254"},
               {"to": "::/0", "via": "2001:db8:1::fe"}],
}
STATIC: Json = {"static-nat": {
    "four": {"inside": "10.0.1.128/25", "outside": "192.0.2.0/25", "out": "wan"},
    "six": {"inside": "fd00:0:0:1::1:0/112", "outside": "2001:db8:5::/112", "out": "wan"},
}}


def office(ports: str = "1024-65535", addresses: Any = tuple(PUBLIC.values()), **rule: Any) -> Json:
    """Source NAT of the lan. Underscores in the rule's keys stand for dashes."""
    return {**PORTS, "pools": {"public": {"addresses": addresses, "ports": ports}},
            "snat": {"office": {"from": ["10.0.0.0/26", "fd00::/112"], "out": "wan",
                                "pool": "public", **hyphenated(rule)}}}


def outward(family: int = 4, port: int = 4000, public_port: int | None = None) -> Path:
    near = Leg("lan", INSIDE[family], port, REMOTE[family], 7000)
    return Path(near, near.but(port="wan", src=PUBLIC[family], sport=public_port or port))


def towards(path: Path, **destination: Any) -> Path:
    return Path(path.near.but(**destination), path.far.but(**destination))


def static(family: int) -> Path:
    near = Leg("dmz", TARGET[family], 4000, REMOTE[family], 7000)
    return Path(near, near.but(port="wan", src=OUTSIDE[family]))


def insider(family: int) -> Path:
    near = Leg("lan", INSIDE[family], 4001, OUTSIDE[family], 7000)
    return Path(near, near.but(port="dmz", dst=TARGET[family]))


def full_nat(family: int, backend: int) -> Path:
    port = 8000 + 10 * family + backend
    return Path(Leg("wan", REMOTE[family], 4000, SERVICE[family], port),
                Leg("lan", LOCAL[backend], 2003, BACKEND[backend], port + 1000))


def dnat(family: int) -> Path:
    near = Leg("wan", REMOTE[family], 4000, SERVICE[family], 8100)
    return Path(near, near.but(port="lan", dst=BACKEND[family], dport=9100))


def services(name: str, path: Path, **options: Any) -> Json:
    return {f"{name}-{protocol}": {
        "listen": endpoint(path.near.dst, path.near.dport), "protocol": protocol,
        "backends": [endpoint(path.far.dst, path.far.dport)], **options}
        for protocol in ("tcp", "udp")}


NAT64 = Path(Leg("lan", "fd00::2:5", 4000, "64:ff9b::cb00:7105", 7000),
             Leg("wan", "198.51.100.18", 2002, REMOTE[4], 7000))
GATEWAY_PATHS = {
    "snat4": outward(4, 4000, 2000),
    "snat6": outward(6, 4000, 2000),
    "per-destination": Path(Leg("lan", "10.0.0.70", 4000, REMOTE[4], 7000),
                            Leg("wan", "198.51.100.17", 2001, REMOTE[4], 7000)),
    "nat64": NAT64,
    **{f"static{family}": static(family) for family in (4, 6)},
    **{f"insider{family}": insider(family) for family in (4, 6)},
}
SERVICE_PATHS = {
    **{f"fullnat{near}{far}": full_nat(near, far) for near in (4, 6) for far in (4, 6)},
    **{f"dnat{family}": dnat(family) for family in (4, 6)},
}
PATHS = GATEWAY_PATHS | SERVICE_PATHS

EVERY_MODE = merged(office("2000-2000") | STATIC, {
    "pools": {"shared": {"addresses": ["198.51.100.17"], "ports": "2001-2001"},
              "mapped": {"addresses": ["198.51.100.18"], "ports": "2002-2002"},
              "local": {"addresses": list(LOCAL.values()), "ports": "2003-2003"}},
    "snat": {"busy": {"from": ["10.0.0.64/27"], "out": "wan", "pool": "shared",
                      "mapping": "per-destination"}},
    "nat64": {"v6only": {"out": "wan", "pool": "mapped"}},
    "services": {key: service for name, path in SERVICE_PATHS.items() for key, service in services(
        name, path, **({"mode": "dnat"} if "dnat" in name else {"pool": "local"})).items()},
})


def with_mtus(config: Json, **mtus: int) -> Json:
    return merged(config, {"ports": {port: {"mtu": mtu} for port, mtu in mtus.items()}})


def segment(flags: str, seq: int, ack: int = 0, **fields: Any) -> Maker:
    return lambda leg: tcp(leg, flags, seq, ack, **fields)


def handshake(path: Path) -> list[Row]:
    """Leaves the client at sequence number 1001, and the server at 5001."""
    return [path.row(segment("S", 1000)), path.back.row(segment("SA", 5000, 1001)),
            path.row(segment("A", 1001, 5001))]
