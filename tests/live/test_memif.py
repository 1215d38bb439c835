"""The memif device: real clients come and go, and a faulty one harms nobody."""

import mmap
import os
import socket
import struct

import pytest
from scapy.all import ICMP, IP, Ether, Raw

from comparison import layout
from comparison.generator import generator
from lab import payload, program, wait_for

ACK, HELLO, INIT, ADD_REGION, ADD_RING, CONNECT, CONNECTED, DISCONNECT = range(1, 9)
REGION, SLOTS, BUFFER, CONTINUED = 1 << 16, 16, 256, 1
TO_WEIR, FROM_WEIR = 0, 1 << 15  # where each ring is, with its buffers after it
HEAD, TAIL, DESCRIPTORS, BUFFERS = 6, 64, 128, 1024
SIDE = layout.SIDES[0]


class Client:
    """Speaks memif 2.0 with small buffers so that frames are chained."""

    def __init__(self, lab):
        self.control = lab.cleanup.enter_context(
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self.control.settimeout(20)
        self.control.connect(str(layout.memif_sockets(lab)[0]))
        self.greeting = self.control.recv(128)
        self.file, self.interrupt = os.memfd_create("region"), os.eventfd(0, os.EFD_NONBLOCK)
        for descriptor in (self.file, self.interrupt):
            lab.cleanup.callback(os.close, descriptor)
        os.ftruncate(self.file, REGION)
        self.memory = mmap.mmap(self.file, REGION)
        for ring in (TO_WEIR, FROM_WEIR):
            struct.pack_into("I", self.memory, ring, 0x3e31f20)
        self.sent = self.received = 0

    def shake_hands(self, version=0x200, size=REGION, ring=FROM_WEIR, log2_size=4, skip=None):
        """Returns the reason for a refusal, or None."""
        for message, files in [
                (struct.pack("<HH", INIT, version), []),
                (struct.pack("<HHQ", ADD_REGION, 0, size), [self.file]),
                (struct.pack("<HHHHIB", ADD_RING, 1, 0, 0, TO_WEIR, 4), [self.interrupt]),
                (struct.pack("<HHHHIB", ADD_RING, 0, 0, 0, ring, log2_size), [self.interrupt]),
                (struct.pack("<H", CONNECT), [])]:
            if message[0] != skip:
                socket.send_fds(self.control, [message.ljust(128, b"\0")], files)
                if (answer := self.control.recv(128))[0] == DISCONNECT:
                    return answer[6:].rstrip(b"\0").decode()
        assert answer[0] == CONNECTED
        for slot in range(SLOTS):
            self.describe(FROM_WEIR, slot, BUFFER)
        self.move_head(FROM_WEIR, SLOTS)

    def move_head(self, ring, slot):
        self.memory[ring + HEAD:ring + HEAD + 2] = struct.pack("H", slot)

    def describe(self, ring, slot, length, flags=0, region=0, offset=None):
        offset = offset or ring + BUFFERS + slot * BUFFER
        struct.pack_into("HHII", self.memory, ring + DESCRIPTORS + 16 * slot, flags, region, length,
                         offset)
        return offset

    def send(self, frame, **faults):
        for start in range(0, len(frame), BUFFER):
            part, more = frame[start:start + BUFFER], start + BUFFER < len(frame)
            offset = self.describe(TO_WEIR, self.sent, len(part), CONTINUED * more, **faults)
            if not faults:
                self.memory[offset:offset + len(part)] = part
            self.sent += 1
        self.move_head(TO_WEIR, self.sent)

    def receive(self):
        frame, flags = b"", CONTINUED
        while flags & CONTINUED:
            wait_for(lambda: self.memory[FROM_WEIR + TAIL] != self.received, "a frame")
            flags, _, length, offset = struct.unpack_from(
                "HHII", self.memory, FROM_WEIR + DESCRIPTORS + 16 * self.received)
            frame += self.memory[offset:offset + length]
            self.received += 1
        return Ether(frame)


def start(lab, workers=1):
    devices = [f"memif:{path}" for path in layout.memif_sockets(lab)]
    return lab.weir(layout.weir_fullnat(1000, devices), workers)


def ports(weir):
    return weir.ctl("ports")["ports"]


def ping(data):
    return bytes(Ether(src=SIDE.router_mac, dst=SIDE.mac) /
                 IP(src=SIDE.router, dst=SIDE.address.split("/")[0]) / ICMP() / Raw(data))


def test_flows_go_on_when_their_client_is_killed_and_another_comes(lab):
    weir = start(lab, workers=2)
    for turn in (1, 2):
        with generator(lab.switch, "fullnat", 500 * turn, *layout.memif_sockets(lab)) as load:
            load.order("open", load.flows)
        wait_for(lambda: all(each["link"] == "down" for each in ports(weir)), "links to go down")
        assert weir.stats()["flows"]["active"] == 500 * turn


def test_long_frames_are_chained_and_stray_descriptors_are_counted(lab):
    weir = start(lab)
    client = Client(lab)
    assert client.shake_hands() is None
    client.send(ping(b"lost"), region=1)
    client.send(ping(b"lost"), offset=REGION - 1)
    client.send(ping(payload(1000)))
    while ICMP not in (answer := client.receive()):
        pass  # weir announces its address
    assert answer[ICMP].type == 0 and answer[Raw].load == payload(1000)
    assert ports(weir)[0]["counters"]["rx_errors"] == 2
    weir.stop()
    assert os.eventfd_read(client.interrupt) > 0
    assert b"weir is stopping" in client.control.recv(128)
    assert not layout.memif_sockets(lab)[0].exists()


def test_faulty_handshakes_and_a_second_client_are_refused(lab):
    weir = start(lab)
    for fault, reason in [
            ({"version": 0x100}, "its version of memif is not 2.0"),
            ({"skip": INIT}, "it sent a message of type 4 out of turn"),
            ({"size": REGION + 1}, "a region has no file of its size"),
            ({"skip": ADD_REGION}, "outside its region"),
            ({"ring": REGION - 320}, "outside its region"),
            ({"log2_size": 200}, "a ring is too large"),
            ({"skip": ADD_RING}, "a ring is missing")]:
        assert reason in Client(lab).shake_hands(**fault)
        assert reason in weir.log()
    assert Client(lab).shake_hands() is None
    assert b"the port has a client already" in Client(lab).greeting


def test_dpdks_client_is_understood(lab):
    weir = start(lab)
    lab.switch.spawn(
        "dpdk-testpmd", "--no-pci", "--no-huge", "--no-shconf", "--no-telemetry", "-m256",
        "--lcores=0@0,1@0",
        f"--vdev=net_memif0,socket={layout.memif_sockets(lab)[0]},socket-abstract=no",
        "--", "--total-num-mbufs=4096", "--no-mlockall", "--no-flush-rx", "--stats-period=3600")
    # It sends weir's announcements back.
    wait_for(lambda: ports(weir)[0]["counters"]["rx_packets"] > 0, "a frame to return", 60)
    assert ports(weir)[0]["counters"]["rx_errors"] == 0


@pytest.mark.parametrize("path, cause", [
    ("wan.sock", "is not an absolute path of up to 107 bytes"),
    ("/no/such/wan.sock", "cannot listen on /no/such/wan.sock: No such file or directory"),
    ("{file}", "exists and is not a socket"),
])
def test_a_bad_path_is_named(lab, path, cause):
    file = lab.directory / "weir.yaml"
    file.write_text(f"ports: {{wan: {{device: 'memif:{path.format(file=file)}'}}}}\n"
                    "memory: {hugepages: off, flows: 1000}\n"
                    f"control: {{socket: {lab.directory}/control.sock}}\n")
    done = lab.gateway.attempt(program("weir"), "run", "-c", file)
    assert done.returncode == 1 and cause in done.stderr.decode() and file.exists()
