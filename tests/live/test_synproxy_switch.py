"""Handshakes that are under way when the SYN proxy is turned on or off, as `auto` does too."""

import pytest

from lab import VIP, Site, TcpServer, wait_for
from lab.relay import Wire, is_tcp
from lab.traffic import ask

PORTS = {"fullnat": 1, "dnat": 2}


class LateAnswers(Wire):
    """Keeps each service's first SYN-ACK, and once `open`, delivers it in place of a later one."""

    def __init__(self):
        self.kept, self.open = {}, False

    def carry(self, frame, outbound):
        if not is_tcp(frame, "SA"):
            return [frame]
        first = self.kept.setdefault(frame[34:36], frame)
        return [first] if self.open else []


@pytest.mark.parametrize("before, after", [("always", "off"), ("off", "always")])
def test_a_client_may_answer_a_syn_ack_from_before_the_change(lab, before, after):
    wire = LateAnswers()
    site = Site(lab, client_wire=wire)
    TcpServer(site.server, 7)

    def services(synproxy):
        return {mode: site.service(4, port, mode, 7, synproxy=synproxy)
                for mode, port in PORTS.items()}

    weir = site.weir(3, **services(before))
    clients = [site.client.knock(VIP[4], port) for port in PORTS.values()]
    wait_for(lambda: len(wire.kept) == len(PORTS), "the first answers")
    weir.reload(weir.config | {"services": services(after)})
    wire.open = True
    assert [ask(client) for client in clients] == [b"hello"] * len(PORTS)
