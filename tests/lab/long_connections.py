"""Many long-lived connections that keep carrying checked data, and a server for them."""

import hashlib
import itertools
import resource
import select
import socket
import time
from contextlib import suppress
from dataclasses import dataclass

from .network import Host
from .support import wait_for
from .traffic import listen

MESSAGE = 200
PAUSE = 0.25  # between a connection's messages, so that a small machine keeps up
RECOVERY = 90.0  # seconds, for TCP's backoff; only a failing test waits this long


def allow_many_descriptors() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class EchoServer:
    """One thread for all connections, whose messages must be short."""

    def __init__(self, host: Host, port: int) -> None:
        allow_many_descriptors()
        self.listener = listen(host, port)
        self.poller = host.cleanup.enter_context(select.epoll())
        self.poller.register(self.listener, select.EPOLLIN)
        self.connections: dict[int, socket.socket] = {}
        host.cleanup.callback(self.close)
        host.repeat(self.step)

    def close(self) -> None:
        for connection in self.connections.values():
            connection.close()

    def step(self) -> None:
        for descriptor, _ in self.poller.poll(0.05):
            if descriptor != self.listener.fileno():
                self.serve(self.connections[descriptor])
                continue
            connection, _ = self.listener.accept()
            self.connections[connection.fileno()] = connection
            self.poller.register(connection, select.EPOLLIN)

    def serve(self, connection: socket.socket) -> None:
        with suppress(OSError):  # the client's side notices a broken connection
            if data := connection.recv(1 << 16):
                connection.sendall(data)
                return
        self.connections.pop(connection.fileno()).close()


@dataclass
class Connection:
    connection: socket.socket
    name: str
    awaited: bytes  # what has yet to come back
    echoes: int = 0

    def speak(self) -> None:
        message = hashlib.shake_128(f"{self.name} {self.echoes}".encode()).digest(MESSAGE)
        self.connection.sendall(message)
        self.awaited = message

    def listen(self) -> None:
        data = self.connection.recv(1 << 16)
        if not data or not self.awaited.startswith(data):
            raise OSError("wrong data" if data else "closed")
        self.awaited = self.awaited[len(data):]
        self.echoes += not self.awaited


class LongConnections:
    """Each connection sends a message that no other does, checks the echo, and goes on."""

    def __init__(self, host: Host) -> None:
        allow_many_descriptors()
        self.host = host
        self.by_fd: dict[int, Connection] = {}
        self.broken: list[str] = []
        self.poller = host.cleanup.enter_context(select.epoll())
        self.ports = itertools.count(10000)
        self.due = 0.0
        self.stop = host.repeat(self.step)

    def open(self, count: int, address: str, port: int, proxy_header: bool = False) -> None:
        """With `proxy_header`, the server's echo must start with the PROXY v1 line."""
        for source in itertools.islice(self.ports, count):
            connection = self.host.connect(address, port, source)
            family = 6 if ":" in address else 4
            header = f"PROXY TCP{family} {self.host.ip[family]} {address} {source} {port}\r\n"
            self.by_fd[connection.fileno()] = Connection(
                connection, f"{source} to {address} port {port}", header.encode() * proxy_header)
            self.poller.register(connection, select.EPOLLIN)
        self.host.cleanup.callback(self.stop)  # before these sockets close

    def step(self) -> None:
        work = [(self.by_fd[descriptor], Connection.listen)
                for descriptor, _ in self.poller.poll(0.05)]
        if time.monotonic() >= self.due:
            self.due = time.monotonic() + PAUSE
            work += [(each, Connection.speak) for each in list(self.by_fd.values())
                     if not each.awaited]
        for each, action in work:
            try:
                action(each)
            except OSError as error:
                self.broken.append(f"{each.name}: {error}")
                if self.by_fd.pop(each.connection.fileno(), None):
                    self.poller.unregister(each.connection)

    def check(self) -> int:
        """Waits until each has sent a new message and had it back. Returns how many there are."""
        goals = [(each, each.echoes + 2) for each in list(self.by_fd.values())]

        def silent() -> list[str]:
            return [each.name for each, goal in goals if each.echoes < goal]

        with suppress(TimeoutError):
            wait_for(lambda: self.broken or not silent(), "echoes", RECOVERY)
        assert not self.broken, f"{len(self.broken)} broke: {self.broken[:10]}"
        assert not silent(), f"{len(silent())} fell silent: {silent()[:10]}"
        return len(goals)
