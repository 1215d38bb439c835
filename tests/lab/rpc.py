"""The control socket, spoken directly."""

import json
import socket
from typing import Any

from .daemon import Weir
from .support import PATIENCE, Json


def request(method: str, number: object = 1, **params: object) -> Json:
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def line(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Rpc:
    """One connection. A context manager."""

    def __init__(self, weir: Weir) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(weir.socket))
        self.socket.settimeout(PATIENCE)
        self.reader = self.socket.makefile("rb")

    def __enter__(self) -> "Rpc":
        return self

    def __exit__(self, *_: object) -> None:
        self.reader.close()
        self.socket.close()

    def send(self, message: object) -> None:
        self.socket.sendall(message if isinstance(message, bytes) else line(message))

    def receive(self) -> Any:
        return json.loads(self.reader.readline())

    def call(self, method: str, **params: object) -> Any:
        """The result of a call that must succeed."""
        self.send(request(method, 1, **params))
        response = self.receive()
        assert "result" in response, response
        return response["result"]
