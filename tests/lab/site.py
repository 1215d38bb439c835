"""The networks that most tests and the demos use.

    client --- wan --- weir --- lan --- server1, server2, ...
    .2    198.51.100.0/24   10.0.0.0/24    .11, .12, ...
          2001:db8:1::/64   fd00:2::/64
"""

from typing import Any

from .daemon import Weir
from .network import Lab
from .relay import Wire
from .support import FAMILIES, Json, endpoint

VIP = {4: "203.0.113.10", 6: "2001:db8::10"}
WAN = ("198.51.100.0/24", "2001:db8:1::/64")
LAN = ("10.0.0.0/24", "fd00:2::/64")


def hyphenated(settings: Json) -> Json:
    return {key.replace("_", "-"): value for key, value in settings.items()}


def service_at(family: int, port: int | str, mode: str, pool: str, backends: list[Any],
               settings: Json) -> Json:
    """A service at VIP[family]. `_` in a setting's name stands for `-`."""
    return ({"listen": endpoint(VIP[family], port), "mode": mode, "backends": backends}
            | ({"pool": pool} if mode == "fullnat" else {}) | hyphenated(settings))


class Site:
    def __init__(self, lab: Lab, device: str = "af_packet", servers: int = 1, mtu: int = 1500,
                 client_wire: Wire | None = None, server_wire: Wire | None = None) -> None:
        self.lab = lab
        self.wan = lab.network("wan", *WAN, device, mtu)
        self.lan = lab.network("lan", *LAN, device, mtu)
        self.client = lab.host("client", self.wan, 2, client_wire)
        self.server = lab.host("server1", self.lan, 11, server_wire)
        self.servers = [self.server] + [lab.host(f"server{number}", self.lan, 10 + number)
                                        for number in range(2, servers + 1)]
        self.local = {family: self.lan.address(family, 100) for family in FAMILIES}
        self.pools = {f"local{family}": {"addresses": [self.local[family]]} for family in FAMILIES}

    def service(self, family: int, port: int, mode: str = "fullnat", to_port: int | None = None,
                to_family: int | None = None, **settings: object) -> Json:
        """A service on every server."""
        to_family = to_family or family
        backends = [endpoint(host.ip[to_family], to_port or port) for host in self.servers]
        return service_at(family, port, mode, f"local{to_family}", backends, settings)

    def weir(self, workers: int = 1, **services: Json) -> Weir:
        return self.lab.weir({"pools": self.pools, "services": services}, workers)


class Office:
    """For gateways: pc1 and pc2 (.11, .12) on the lan; remote and stranger (.2, .3) on the wan."""

    def __init__(self, lab: Lab, device: str = "af_packet") -> None:
        self.wan = lab.network("wan", *WAN, device)
        self.lan = lab.network("lan", *LAN, device)
        self.pc1, self.pc2 = lab.host("pc1", self.lan, 11), lab.host("pc2", self.lan, 12)
        self.remote = lab.host("remote", self.wan, 2)
        self.stranger = lab.host("stranger", self.wan, 3)
        self.public = {family: self.wan.address(family, 16) for family in FAMILIES}

    def snat(self, pool: Json | None = None, **settings: object) -> Json:
        """A configuration that hides the lan behind `public`. `pool` changes the IPv4 pool."""
        pools: Json = {f"public{family}": {"addresses": [self.public[family]]}
                       for family in FAMILIES}
        pools["public4"] |= pool or {}
        rules = {f"office{family}": {"from": [self.lan.subnet[family]], "out": "wan",
                                     "pool": f"public{family}"} | hyphenated(settings)
                 for family in FAMILIES}
        return {"pools": pools, "snat": rules}
