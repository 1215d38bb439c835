"""Services, and a state file that fills them with flows faster than traffic could."""

import struct
import time
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from lab import Json

VIPS, BACKENDS, CLIENTS = (int(IPv4Address(first))
                           for first in ("32.0.0.0", "10.16.0.0", "48.0.0.0"))
PORT = 53
METRICS = ("127.0.0.1", 9480)
SERVICE_RECORD, BACKEND_RECORD, FLOW_RECORD = 2, 3, 7
ESTABLISHED = 1 << 4 | 1 << 20


def crc32c(data: bytes) -> int:
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ 0x82f63b78 * (entry & 1) for entry in table]
    crc = 0xffffffff
    for byte in data:
        crc = table[crc & 255 ^ byte] ^ crc >> 8
    return crc ^ 0xffffffff


@dataclass
class World:
    """The flows come from as many clients, and go to the backends in turn."""

    services: int
    backends_each: int
    flows: int

    def backends_of(self, service: int) -> range:
        return range(service * self.backends_each, (service + 1) * self.backends_each)

    def config(self, directory: Path, order: int = 1) -> Json:
        """An order of -1 lists all backwards, which is the worst case for matching names."""
        return {
            "control": {"state-file": str(directory / "state"), "metrics": "%s:%d" % METRICS},
            "memory": {"flows": self.flows + self.flows // 10},
            "timeouts": {"udp": "1h"},
            "routes": [{"to": "0.0.0.0/0", "via": "10.0.0.11"}],
            "services": {f"service{service}": {
                "listen": f"{IPv4Address(VIPS + service)}:{PORT}", "protocol": "udp",
                "mode": "dnat", "backends": [f"{IPv4Address(BACKENDS + backend)}:{PORT}"
                                             for backend in self.backends_of(service)[::order]],
            } for service in range(self.services)[::order]}}

    def write_state(self, directory: Path) -> None:
        """Every backend is draining, so that a reload has something to carry over for each."""
        body = bytearray(b"weirflow" + struct.pack("!IQ16x", 1, int(time.time() * 1000)))
        for service in reversed(range(self.services)):
            name = f"service{service}".encode()
            body += struct.pack("!BIH", SERVICE_RECORD, 0, len(name)) + name
            for backend in reversed(self.backends_of(service)):
                body += struct.pack("!BI10xHIHB", BACKEND_RECORD, 1 + backend, 0xffff,
                                    BACKENDS + backend, PORT, True)
        for flow in range(self.flows):
            backend = flow % (self.services * self.backends_each)
            body += struct.pack("!BII8xB" + 2 * "IIHH", FLOW_RECORD, ESTABLISHED, 1 + backend, 17,
                                CLIENTS + flow, VIPS + backend // self.backends_each, 4000, PORT,
                                BACKENDS + backend, CLIENTS + flow, PORT, 4000)
        body.append(0)
        (directory / "state").touch(0o600)
        (directory / "state").write_bytes(body + struct.pack("!I", crc32c(body)))
