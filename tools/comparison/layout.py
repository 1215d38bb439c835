"""The network of `weir bench`, which tools/generator plays and every contender is given."""

from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from lab import Json, Lab

CLIENT_FIRST, POOL_FIRST = IPv4Address("10.0.0.0"), IPv4Address("100.64.0.0")
SERVICE, SERVICE_PORT = "203.0.113.0", 80
BACKENDS, BACKEND_PORT = [f"172.16.0.{number}" for number in range(16)], 8080
CLIENTS6, NAT64_PREFIX = "2001:db8::/96", "2001:db8:64::/96"
CLIENT_SUBNET6 = "2001:db8:1::"


@dataclass(frozen=True)
class Side:
    number: int
    name: str
    subnet: str
    beyond: str  # what lies behind its router

    @property
    def address(self) -> str:
        return f"{self.subnet}.1/24"

    @property
    def router(self) -> str:
        return f"{self.subnet}.2"

    @property
    def mac(self) -> str:
        return f"02:00:00:00:00:0{self.number + 1}"

    @property
    def router_mac(self) -> str:
        return f"02:00:00:00:01:0{self.number + 1}"


SIDES = (Side(0, "clients", "192.0.2", "10.0.0.0/8"),
         Side(1, "servers", "198.51.100", "128.0.0.0/1"))


def memif_sockets(lab: Lab) -> list[Path]:
    return [lab.directory / f"{side.name}.sock" for side in SIDES]


def capacity(flows: int) -> int:
    return max(flows, 65536)


def pool(flows: int) -> str:
    """So many addresses that a quarter of their ports is used."""
    return f"{POOL_FIRST}-{POOL_FIRST + 3 + flows // 16384}"


def weir_fullnat(flows: int, devices: list[str]) -> Json:
    return {
        "ports": {side.name: {"device": device, "mac": side.mac, "addresses": [side.address],
                              "host-interface": "none"} for side, device in zip(SIDES, devices)},
        "routes": [{"to": side.beyond, "via": side.router} for side in SIDES],
        "neighbors": {side.router: side.router_mac for side in SIDES},
        "timeouts": {"tcp-syn-sent": "1h"},
        "pools": {"sources": {"addresses": [pool(flows)]}},
        "services": {"web": {"listen": f"{SERVICE}:{SERVICE_PORT}", "pool": "sources",
                             "backends": [f"{backend}:{BACKEND_PORT}" for backend in BACKENDS]}},
    }
