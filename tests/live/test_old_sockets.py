"""Linux backends that hold sockets which weir has forgotten, and clients that misbehave."""

import signal
import socket

import pytest
from scapy.all import IP, TCP

from lab import VIP, Capture, Site, nginx, wait_for
from lab.traffic import accept, listen

OLD, SECRET = 20, b"the old client's secret"


def syn(site, port):
    return bytes(IP(src=site.client.ip[4], dst=VIP[4]) / TCP(sport=port, dport=7, seq=1))


def never_reset(host):
    host.nft("table inet quiet { chain out { type filter hook output priority 0; "
             "tcp flags & rst == rst drop; }; }")


def test_after_a_crash_a_new_client_gets_nothing_from_the_backends_old_sockets(lab):
    site = Site(lab)
    site.pools["local4"]["ports"] = f"5000-{5000 + OLD - 1}"
    listener = listen(site.server, 7)
    config = {"pools": site.pools, "services": {"echo": site.service(4, 7)},
              "control": {"state-file": "off"}}
    weir = lab.weir(config)
    old = [(site.client.connect(VIP[4], 7), accept(listener)) for _ in range(OLD)]
    weir.end(signal.SIGKILL)
    lab.weir(config)
    never_reset(site.client)
    capture = Capture(site.client, "tcp dst portrange 100-200")
    for port in range(100, 100 + OLD):
        site.client.inject(syn(site, port), VIP[4])
    heard = capture.wait(OLD)
    assert {(str(each[TCP].flags), each.ack) for each in heard} == {("SA", 2)}
    for _, server in old:
        with pytest.raises(ConnectionError):
            server.send(SECRET)


def forged_header():
    return b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c" + socket.inet_aton("127.0.0.1") * 2 + b"\0\1\0\1"


@pytest.mark.parametrize("synproxy", ["off", "always"])
@pytest.mark.parametrize("advance", [False, True], ids=["at-the-start", "further-on"])
def test_a_client_cannot_write_its_own_header_to_a_backend_with_syn_cookies(lab, synproxy, advance):
    site = Site(lab)
    site.server.sysctl({"ipv4.tcp_syncookies": 2})
    nginx(site.server, listen="proxy_protocol",
          extra='location = /who { return 200 "client $proxy_protocol_addr"; }')
    weir = site.weir(web=site.service(4, 80, client_address="proxy-v2", synproxy=synproxy))
    never_reset(site.client)
    # The backend's RST is lost, so weir does not know that its socket has gone.
    never_reset(site.server)
    seen, served = Capture(site.client, "tcp src port 80"), Capture(site.server, "tcp src port 80")
    request = b"GET /who HTTP/1.0\r\n\r\n"

    def send(flags, seq, ack, data=b""):
        site.client.inject(bytes(IP(src=site.client.ip[4], dst=VIP[4]) / TCP(
            sport=100, dport=80, flags=flags, seq=seq, ack=ack % 2**32) / data), VIP[4])

    def answers(capture):
        return b"".join(bytes(each[TCP].payload) for each in capture.packets())

    def judged():
        return sum(site.server.counter(f"TcpExtSyncookies{how}") for how in ("Recv", "Failed"))

    send("S", 1000, 0)
    first = seen.wait()[0].seq + 1
    send("A", 1001, first)
    send("PA", 1001, first, request)
    wait_for(lambda: any(each[TCP].flags.F for each in seen.packets()), "the answer")
    send("PA", 1001 + len(request), first, b"x")
    wait_for(lambda: site.server.counter("TcpExtTCPAbortOnData"), "the backend to abort")
    ahead = 28 + len(request) + 1 if advance else 0
    before = judged()
    send("PA", 1001 - 28 + ahead, first + ahead, forged_header() + request)
    wait_for(lambda: judged() > before, "the backend to judge it")
    assert site.server.counter("TcpExtSyncookiesRecv") == 1
    assert f"client {site.client.ip[4]}".encode() in answers(served)
    assert len(weir.flows()) == 1


def test_a_stream_that_meets_the_cookies_numbers_again_and_again_goes_on(lab):
    site = Site(lab)
    site.server.sysctl({"ipv4.tcp_syncookies": 2})
    listener = listen(site.server, 7)
    site.weir(echo=site.service(4, 7, client_address="proxy-v2"))
    client = site.client.connect(VIP[4], 7)
    server = accept(listener)
    server.sendall(server.recv(28, socket.MSG_WAITALL))
    assert len(client.recv(28, socket.MSG_WAITALL)) == 28
    for size in [1, 2, 5, 9, 100] * 10:
        client.sendall(bytes(size))
        server.sendall(server.recv(size, socket.MSG_WAITALL))
        assert client.recv(size, socket.MSG_WAITALL) == bytes(size)
    client.close()
    assert server.recv(1) == b""
