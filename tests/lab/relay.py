"""Cables that lose, reorder, repeat or tag frames. They run in user space and need no netem."""

import random
import select
import socket
import struct
from collections import Counter
from collections.abc import Callable

from .checksums import Datagram, parse
from .namespace import Namespace

ETH_P_ALL = 3
SOL_PACKET, PACKET_AUXDATA, SO_RCVBUFFORCE = 263, 8, 33
TP_STATUS_VLAN_VALID = 0x10
QUIET = 0.02  # seconds without a frame


def tagged(frame: bytes, vlan: int) -> bytes:
    return frame[:12] + struct.pack("!HH", 0x8100, vlan) + frame[12:]


def datagram(frame: bytes) -> Datagram | None:
    return parse(frame[14:]) if frame[12:14] in (b"\x08\x00", b"\x86\xdd") else None


def is_tcp(frame: bytes, flags: str | None = None) -> bool:
    """`flags` is exact, as in "SA", but for those of ECN."""
    found = datagram(frame)
    if not found or found.protocol != socket.IPPROTO_TCP:
        return False
    return flags is None or found.body[13] & 0x1f == sum(1 << "FSRPA".index(f) for f in flags)


def tcp_payload(frame: bytes) -> bytes:
    segment = parse(frame[14:]).body
    return segment[(segment[12] >> 4) * 4:]


class Wire:
    """A faithful cable. `outbound` is true for frames that leave the host."""

    def carry(self, frame: bytes, outbound: bool) -> list[bytes]:
        return [frame]

    def flush(self, outbound: bool) -> list[bytes]:
        """Gives up what is held back, once the cable is quiet."""
        return []


class Filter(Wire):
    """Loses the frames for which `loses` is true; it may be replaced at any time."""

    def __init__(self) -> None:
        self.loses: Callable[[bytes, bool], bool] = lambda frame, outbound: False

    def carry(self, frame: bytes, outbound: bool) -> list[bytes]:
        return [] if self.loses(frame, outbound) else [frame]


class Lossy(Wire):
    """Loses, delays and repeats these shares of the TCP segments, and counts what it did."""

    def __init__(self, loss: float = 0.02, reorder: float = 0.02, repeat: float = 0.01) -> None:
        self.shares = {"lost": loss, "delayed": reorder, "repeated": repeat,
                       "passed": 1 - loss - reorder - repeat}
        self.random = random.Random(1)
        self.held: dict[bool, list[bytes]] = {False: [], True: []}
        self.fates: Counter[str] = Counter()

    def carry(self, frame: bytes, outbound: bool) -> list[bytes]:
        if not is_tcp(frame):
            return [frame]
        [fate] = self.random.choices(list(self.shares), list(self.shares.values()))
        self.fates[fate] += 1
        if fate == "delayed":
            self.held[outbound].append(frame)
        if fate in ("lost", "delayed"):
            return []
        return [frame] * (2 if fate == "repeated" else 1) + self.flush(outbound)

    def flush(self, outbound: bool) -> list[bytes]:
        held, self.held[outbound] = self.held[outbound], []
        return held


class Reversing(Wire):
    """While `on`, passes the fragments that leave the host last first."""

    def __init__(self) -> None:
        self.on = False
        self.held: list[bytes] = []

    def carry(self, frame: bytes, outbound: bool) -> list[bytes]:
        found = datagram(frame) if self.on and outbound else None
        if not found or not (found.more or found.offset):
            return [frame]
        self.held.insert(0, frame)
        if found.more:
            return []
        held, self.held = self.held, []
        return held


class AccessPort(Wire):
    """Puts the host in a VLAN, as a switch would."""

    def __init__(self, vlan: int) -> None:
        self.vlan = vlan

    def carry(self, frame: bytes, outbound: bool) -> list[bytes]:
        if outbound:
            return [tagged(frame, self.vlan)]
        bare = frame[:12] + frame[16:]
        return [bare] if frame == tagged(bare, self.vlan) else []


def packet_socket(namespace: Namespace, interface: str) -> socket.socket:
    opened = namespace.open_socket(socket.AF_PACKET, socket.SOCK_RAW)
    opened.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 24)
    opened.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
    opened.bind((interface, ETH_P_ALL))
    return opened


def receive_frame(source: socket.socket) -> bytes:
    """The frame as it was on the wire: the kernel moves a VLAN tag into the side data."""
    frame, [(_, _, side_data)], _, _ = source.recvmsg(1 << 16, socket.CMSG_SPACE(20))
    status, vlan = struct.unpack_from("=I12xH", side_data)
    return tagged(frame, vlan) if status & TP_STATUS_VLAN_VALID else frame


class Relay:
    """Passes frames between two interfaces, of which `near` faces the host, through a wire."""

    def __init__(self, namespace: Namespace, near: str, far: str, wire: Wire) -> None:
        self.wire = wire
        self.near, self.far = packet_socket(namespace, near), packet_socket(namespace, far)
        namespace.repeat(self.step)

    def step(self) -> None:
        ready, _, _ = select.select([self.near, self.far], [], [], QUIET)
        for source, sink in ((self.near, self.far), (self.far, self.near)):
            outbound = source is self.near
            frames = [] if ready else self.wire.flush(outbound)
            if source in ready:
                frames = self.wire.carry(receive_frame(source), outbound)
            for frame in frames:
                sink.send(frame)
