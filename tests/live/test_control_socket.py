"""The daemon's life, and its socket under good and bad clients."""

import fcntl
import json
import os
import re
import select
import signal
import socket
import stat
import struct
import subprocess
import termios
from contextlib import ExitStack
from pathlib import Path

import pytest

from lab import Lab, program, wait_for
from lab.daemon import merged
from lab.rpc import Rpc, line, request

MIB = 1 << 20


def start(lab: Lab):
    lab.network("lan", "10.0.0.0/24", "fd00:2::/64")
    backends = [f"10.0.0.11:{port}" for port in range(1, 2001)]
    return lab.weir({"services": {
        "big": {"listen": "203.0.113.10:80", "mode": "dnat", "backends": backends}}})


@pytest.fixture(scope="module")
def weir(module_lab):
    return start(module_lab)


def file_with_socket(lab, path):
    """A configuration whose device does not exist, so that opening it would show."""
    file = lab.directory / "other.yaml"
    file.write_text(json.dumps({"control": {"socket": str(path)}, "memory": {"hugepages": "off"},
                                "ports": {"lan": {"device": "af_packet:missing0",
                                                  "addresses": ["10.0.0.1/24"]}}}))
    return file


def refusal(lab, path):
    done = lab.gateway.attempt(program("weir"), "run", "-c", file_with_socket(lab, path))
    assert done.returncode == 1
    assert b"missing0" not in done.stderr and b"weir: ready" not in done.stderr
    return done.stderr.decode()


def has_ended(rpc):
    poller = select.poll()
    poller.register(rpc.socket, select.POLLHUP)
    return bool(poller.poll(0))


def unread(rpc):
    return struct.unpack("i", fcntl.ioctl(rpc.socket, termios.FIONREAD, bytes(4)))[0]


def test_the_socket_is_closed_to_other_users(lab):
    previous = os.umask(0)
    try:
        weir = start(lab)
    finally:
        os.umask(previous)
    assert stat.S_IMODE(weir.socket.stat().st_mode) == 0o600
    lab.directory.chmod(0o755)
    copy = lab.directory / "weirctl"
    copy.write_bytes(Path(program("weirctl")).read_bytes())
    copy.chmod(0o755)
    done = subprocess.run([copy, "-s", weir.socket, "stats"], user="nobody", capture_output=True)
    assert done.returncode == 2 and b"Permission denied" in done.stderr


def test_a_second_daemon_is_refused_before_it_opens_a_device(module_lab, weir):
    for _ in range(2):  # the first must not take the lock or the socket with it
        assert "another weir is already running" in refusal(module_lab, weir.socket)
    assert weir.stats()["flows"]["active"] == 0


def test_the_socket_of_a_killed_daemon_is_no_obstacle(lab):
    first = start(lab)
    first.end(signal.SIGKILL)
    assert first.socket.is_socket()
    assert first.attempt("stats").returncode == 2
    assert lab.weir({}).ctl("services") == {"services": []}


def test_a_file_or_a_listener_in_the_way_is_left_alone(lab):
    path = lab.directory / "taken"
    path.write_text("precious")
    assert "is not a socket" in refusal(lab, path)
    assert path.read_text() == "precious"
    path.unlink()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        assert "another program is already listening" in refusal(lab, path)
    assert list(lab.directory.glob("taken*")) == [path]


def test_a_path_that_is_too_long_is_named_as_the_cause(lab):
    assert "107" in refusal(lab, lab.directory / ("x" * 120))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_and_leaves_no_file(lab, how):
    path = lab.directory / "new" / "deeper" / "control.sock"
    lab.network("lan", "10.0.0.0/24", "fd00:2::/64")
    weir = lab.weir({"control": {"socket": str(path)}})
    weir.socket = path
    with Rpc(weir) as rpc:
        rpc.call("stats")
        assert weir.end(how) == 0
    assert list(path.parent.iterdir()) == []


def test_sighup_reloads_and_survives_a_bad_file(lab):
    weir = start(lab)
    good = weir.config
    weir.write(merged(good, {"timeouts": {"udp": "soon"}}))
    weir.process.popen.send_signal(signal.SIGHUP)
    weir.process.wait_for_output("reload refused")
    assert re.search(r"weir\.yaml:\d+:\d+: .*soon", weir.log())
    weir.write(merged(good, {"services": None}))
    weir.process.popen.send_signal(signal.SIGHUP)
    wait_for(lambda: not weir.ctl("services")["services"], "the reload")


def test_requests_are_answered_in_order_whatever_lies_between(weir):
    notification = {"jsonrpc": "2.0", "method": "stats"}
    with Rpc(weir) as rpc:
        rpc.send(line(request("flows", "a")) + b"\r\n{oops\n" + line(notification)
                 + line([notification, notification])
                 + line([request("pools", "b"), notification, 5, request("nothing", "c")])
                 + line(request("pools", "d")).rstrip())
        rpc.socket.shutdown(socket.SHUT_WR)
        first, broken, batch, last = map(json.loads, rpc.reader)
    assert first == {"jsonrpc": "2.0", "id": "a", "result": {"flows": [], "cursor": None}}
    assert (broken["id"], broken["error"]["code"]) == (None, -32700)
    assert [(each["id"], each.get("error", {}).get("code")) for each in batch] == [
        ("b", None), (None, -32600), ("c", -32601)]
    assert last["id"] == "d"


def test_a_command_runs_although_its_sender_has_gone(weir):
    with Rpc(weir) as rpc:
        rpc.send(line(request("services")) * 3
                 + line(request("timeouts.set", timeout="icmp", duration="7s")))
    wait_for(lambda: "7s" in weir.text("timeouts"), "the command to run")


def test_a_message_has_a_limit_and_the_connection_outlives_it(weir):
    before = weir.resident()
    with Rpc(weir) as rpc:
        rpc.send(line(request("pools")).rjust(MIB))
        assert "result" in rpc.receive()
        for size in (MIB + 1, 200 * MIB):
            rpc.send(line(request("pools")).rjust(size))
            assert "1 MiB" in rpc.receive()["error"]["message"]
        for depth, code in ((2048, -32600), (2049, -32700), (100000, -32700)):
            rpc.send(b'{"a":' * (depth - 1) + b"[]" + b"}" * (depth - 1) + b"\n")
            error = rpc.receive()["error"]
            assert error["code"] == code and ("depth" in error["message"]) == (code == -32700)
        rpc.send([request("pools")] * 257)
        assert "256" in rpc.receive()["error"]["message"]
        assert rpc.call("pools") == {"pools": []}
    assert weir.resident() - before < 50 * MIB


def test_clients_that_trickle_or_never_read_stall_nobody(weir):
    before = weir.resident()
    with Rpc(weir) as trickler, Rpc(weir) as deaf:
        message = line(request("pools"))
        trickler.send(message[:20])
        # Each answer is some 400 kB. weir stops taking requests, and this write never ends.
        deaf.socket.settimeout(1)
        with pytest.raises(TimeoutError):
            deaf.send(line(request("services")) * 200000)
        assert weir.stats()["flows"]["active"] == 0
        assert weir.resident() - before < 50 * MIB
        trickler.send(message[20:])
        assert trickler.receive()["result"] == {"pools": []}
        deaf.socket.settimeout(20)
        for _ in range(5):
            assert len(deaf.receive()["result"]["services"][0]["backends"]) == 2000


def test_idle_clients_make_room_for_a_new_one(weir):
    with ExitStack() as stack:
        clients = [stack.enter_context(Rpc(weir)) for _ in range(200)]
        assert clients[-1].call("pools") == {"pools": []}
        # A client of an earlier test may still hold one of the 128 places.
        assert all(map(has_ended, clients[:72])) and not any(map(has_ended, clients[73:]))
        assert weir.stats()["flows"]["active"] == 0


def test_unread_answers_have_one_bound_over_all_clients(weir):
    with ExitStack() as stack:
        clients = [stack.enter_context(Rpc(weir)) for _ in range(100)]
        for client in clients:
            client.send(request("pools", "x" * 1000000))
            wait_for(lambda: unread(client), "an answer")
        assert has_ended(clients[0])
        assert clients[-1].receive()["result"] == {"pools": []}
