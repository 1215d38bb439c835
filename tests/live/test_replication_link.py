"""One node, and a peer whose frames are written here."""

import hashlib
import hmac
import socket
import struct
import subprocess
import time

from lab import VIP, wait_for
from lab.daemon import merged
from lab.nodes import KEY
from lab.steered import Steered
from lab.threads import frozen

MOVED = 7


def frame(kind, body):
    return struct.pack("!BH", kind, len(body)) + body


def hello(node, version=1, oldest=1):
    return frame(1, struct.pack("!HHH", version, oldest, len(node)) + node + b"\0")


def name(number, kind, text, address="::", port=0):
    packed = socket.inet_pton(socket.AF_INET6, address)
    return frame(4, struct.pack("!IB16sHH", number, kind, packed, port, len(text)) + text)


def udp_flow(client_port, local_port, age_ms):
    tuples = [("198.51.100.2", VIP[4], client_port, 7), ("10.0.0.11", "10.1.21.1", 7, local_port)]
    return frame(8, struct.pack("!BBIIIIB", 0, 1, 1 << 20, 1, age_ms, 0, 17) + b"".join(
        socket.inet_aton(src) + socket.inet_aton(dst) + struct.pack("!HH", *ports)
        for src, dst, *ports in tuples))


def udp_cluster(lab):
    cluster = Steered(lab, {"a": "b", "b": "a"})
    cluster.config = {"services": {"udp": cluster.service(4, 7, protocol="udp")}}
    return cluster


def caller(cluster):
    """A command that talks to node b as node a would, until b hangs up."""
    key = hmac.digest(KEY, b"weir link", hashlib.sha256).hex()
    return cluster.machines["a"].command("openssl", "s_client", "-quiet", "-psk_identity", "weir",
                                         "-psk", key, "-connect", cluster.nodes["b"]["address"])


def say(cluster, frames):
    subprocess.run(caller(cluster), input=frames, capture_output=True, timeout=60)


def kinds(stream):
    """Of the frames that have begun."""
    at = 0
    while at + 3 <= len(stream):
        kind, size = struct.unpack_from("!BH", stream, at)
        yield kind
        at += 3 + size


def test_what_a_peer_with_the_right_key_may_not_say(lab):
    cluster = udp_cluster(lab)
    b = cluster.start("b")
    for said, complaint in [
        (hello(b"a", 3, 2), "it speaks versions 2 to 3, and this node 1 to 1"),
        (hello(b"z\x1b"), "which is no peer in cluster.nodes"),
        (frame(8, b""), "it did not say hello"),
        (hello(b"a") + frame(200, b"from the future") + frame(8, b"\0" * 9),
         "it sent a frame of kind 8 that makes no sense"),
        (hello(b"a") + frame(4, b"\xff" * 25), "it sent a frame of kind 4 that makes no sense"),
        (hello(b"a") + frame(200, bytes(2048)) + frame(8, bytes(2049)), "a frame of 2049 bytes"),
    ]:
        say(cluster, said)
        wait_for(lambda: complaint in b.log(), complaint)
    assert b.flows() == [] and "\x1b" not in b.log()


def test_more_conflicts_at_once_than_a_ring_holds_are_all_decided(lab):
    cluster, count = udp_cluster(lab), 20000
    b = cluster.start("b")
    younger = [udp_flow(1024 + number, 1024 + number, 1000) for number in range(count)]
    older = [udp_flow(30000 + number, 1024 + number, 100000) for number in range(count)]
    say(cluster, hello(b"a") + name(0, 1, b"a") + name(1025, 3, b"udp", "::ffff:10.0.0.11", 7)
        + b"".join(younger + older) + frame(4, b""))
    wait_for(lambda: cluster.counter("b", "conflicts") == count, "the older flows to win")
    wait_for(lambda: b.stats()["flows"]["active"] == count, "the winners to be copied")


def test_peers_hear_of_every_change_of_routes(lab):
    cluster = udp_cluster(lab)
    b = cluster.start("b", changes={"announce": True})
    heard = lab.directory / "heard"
    with open(heard, "wb") as output:
        peer = subprocess.Popen(caller(cluster), stdin=subprocess.PIPE, stdout=output, bufsize=0)
    lab.cleanup.callback(lambda: (peer.kill(), peer.wait()))
    peer.stdin.write(hello(b"a") + frame(6, b""))
    stop = lab.gateway.repeat(lambda: (peer.stdin.write(frame(200, b"")), time.sleep(0.1)))
    wait_for(lambda: b.ctl("announcements")["state"] == "announcing", "b to be in sync")

    def moves():
        """Once all that b has sent so far has come, which a further pong shows."""
        pongs = list(kinds(heard.read_bytes())).count(3)
        peer.stdin.write(frame(2, bytes(5)))
        wait_for(lambda: list(kinds(heard.read_bytes())).count(3) > pongs, "a pong")
        return list(kinds(heard.read_bytes())).count(MOVED)

    before = moves()
    b.reload(merged(b.config, {"services": {"udp": {"listen": "203.0.113.11:7"}}}))
    assert moves() > before
    before = moves()
    with frozen(b, "weir-worker-0"):
        wait_for(lambda: moves() > before, "word of the stall")
    wait_for(lambda: moves() > before + 1, "word of its end")
    stop()
