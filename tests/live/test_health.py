"""Health checks of real servers, and what their verdicts do to real traffic."""

import socket
from collections import Counter

import pytest

from lab import FAMILIES, VIP, Site, TcpServer, UdpServer, curl, nginx, wait_for
from lab.traffic import ask

# A long timeout, so that a busy machine fails no healthy backend.
QUICK = {"interval": "50ms", "timeout": "5s", "fall": 2, "rise": 2}
BY_FILE = QUICK | {"type": "http", "path": "/health", "port": 80, "expect": "ready"}


@pytest.fixture
def site(lab):
    return Site(lab, servers=2)


def start(site, service, workers=1):
    return site.lab.weir({"pools": site.pools, "services": {"web": service}}, workers)


def backends(weir):
    return weir.service("web")["backends"]


def settle(weir, *verdicts):
    """Waits until checks have given these verdicts, and returns the backends."""
    def settled():
        found = backends(weir)
        checked = all(each["health"] == "down" or each["check"]["passes"] for each in found)
        return checked and tuple(each["health"] for each in found) == verdicts and found
    return wait_for(settled, f"the verdicts {verdicts}")


def serve(site):
    for server in site.servers:
        nginx(server, {"health": b"ready"})


def report(server, text):
    """Changes the file that BY_FILE fetches, in one step."""
    root = server.directory / "nginx-80"
    (root / "next").write_text(text)
    (root / "next").replace(root / "health")


def answers(site, count=6, family=4):
    return Counter(curl(site.client, VIP[family]).decode().strip() for _ in range(count))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stopped_server_gets_no_requests_until_it_is_back(site, family):
    nginx(site.servers[1])
    weir = start(site, site.service(family, 80, scheduler="round-robin",
                                    health=QUICK | {"type": "tcp"}))
    assert settle(weir, "down", "up")[0]["check"]["cause"] == "Connection refused"
    assert answers(site, family=family) == {"server2": 6}
    assert "is down: Connection refused" in weir.log()
    assert "Connection refused" in weir.text("services")

    nginx(site.server)
    settle(weir, "up", "up")
    assert answers(site, family=family) == {"server1": 3, "server2": 3}
    assert " is up" in weir.log()


@pytest.mark.parametrize("framing", ["", "ssi on;", "ssi on; chunked_transfer_encoding off;"],
                         ids=["length", "chunked", "close"])
def test_http_judges_status_and_body(site, framing):
    nginx(site.servers[0], {"health": b"." * 100_000 + b"ready"},
          extra=f"ssi_types *; {framing}")
    nginx(site.servers[1])
    weir = start(site, site.service(4, 80, health=BY_FILE))
    assert settle(weir, "up", "down")[1]["check"]["cause"] == "HTTP status 404"
    report(site.server, "starting")
    assert settle(weir, "down", "down")[0]["check"]["cause"] == "the body lacks the expected text"


def test_https_names_the_host_in_tls_and_in_the_request(site):
    key, certificate = site.lab.directory / "key.pem", site.lab.directory / "certificate.pem"
    site.server.run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test",
                    "-keyout", key, "-out", certificate)
    nginx(site.servers[0], port=443, listen="ssl",
          extra=f"ssl_certificate {certificate}; ssl_certificate_key {key}; ssl_protocols TLSv1.3;"
                'location = /names { return 200 "$ssl_server_name $http_host"; }')
    nginx(site.servers[1], port=443)
    weir = start(site, site.service(6, 443, health=QUICK | {
        "type": "https", "path": "/names", "host": "shop.example",
        "expect": "shop.example shop.example"}))
    assert settle(weir, "up", "down")[1]["check"]["cause"].startswith("TLS: ")


@pytest.mark.parametrize("family", FAMILIES)
def test_udp_needs_the_expected_reply(site, family):
    UdpServer(site.servers[0], 53, bytes.upper)
    weir = start(site, site.service(family, 53, protocol="udp", health=QUICK | {
        "type": "udp", "send": "marco", "expect": "MARCO"}))
    assert settle(weir, "up", "down")[1]["check"]["cause"] == "Connection refused"
    UdpServer(site.servers[1], 53)
    wait_for(lambda: "lacks" in backends(weir)[1]["check"]["cause"], "the wrong reply")
    settle(weir, "up", "down")


@pytest.mark.parametrize("family", FAMILIES)
def test_ping_notices_a_silent_host(site, family):
    site.servers[1].sysctl({"ipv4.icmp_echo_ignore_all": 1, "ipv6.icmp.echo_ignore_all": 1})
    weir = start(site, site.service(family, 80, mode="dsr",
                                    health=QUICK | {"type": "ping", "timeout": "300ms"}))
    assert settle(weir, "up", "down")[1]["check"]["cause"] == "no answer within 300 ms"


def test_fewer_failures_than_fall_remove_no_backend(site):
    statuses = iter([503, 503, 200] * 3)

    def answer(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 %d X\r\n\r\n" % next(statuses, 200))

    TcpServer(site.servers[0], 80, answer)
    nginx(site.servers[1])
    weir = start(site, site.service(4, 80, health=QUICK | {"type": "http", "fall": 3}))
    wait_for(lambda: backends(weir)[0]["check"]["passes"] > 3, "the end of the script")
    assert backends(weir)[0]["check"]["failures"] == 6
    assert "is down" not in weir.log()


def test_the_backup_serves_only_while_nothing_else_can(site):
    serve(site)
    service = site.service(4, 80, scheduler="round-robin", health=BY_FILE)
    service["backends"][1] = {"address": service["backends"][1], "backup": True}
    weir = start(site, service)
    for text, verdict, serving in [("ready", "up", "server1"), ("no", "down", "server2"),
                                   ("ready", "up", "server1")]:
        report(site.server, text)
        settle(weir, verdict, "up")
        assert answers(site) == {serving: 6}


def test_with_no_healthy_backend_a_service_refuses_at_once_unless_it_fails_open(site):
    for server in site.servers:
        nginx(server)
    service = site.service(4, 80, scheduler="round-robin", health=BY_FILE)
    weir = start(site, service)
    settle(weir, "down", "down")
    with pytest.raises(ConnectionRefusedError):
        site.client.connect(VIP[4], 80)
    assert site.client.counter("TcpExtTCPSynRetrans") == 0

    weir.reload(weir.config | {"services": {"web": service | {"fail-open": True}}})
    assert [each["health"] for each in backends(weir)] == ["down", "down"]
    assert answers(site) == {"server1": 3, "server2": 3}


def name_each_message(server):
    def answer(connection):
        while connection.recv(4096):
            connection.sendall(server.name.encode())

    TcpServer(server, 7, answer)
    UdpServer(server, 7, lambda _: server.name.encode())


def flow_to_each(site, protocol):
    kind = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
    connections = [site.client.connect(VIP[4], 7, kind=kind) for _ in range(8)]
    flows = {ask(connection): connection for connection in connections}
    return flows[b"server1"], flows[b"server2"]


@pytest.mark.parametrize("mode", ["fullnat", "dnat"])
@pytest.mark.parametrize("protocol", ["tcp", "udp"])
def test_a_failure_ends_or_moves_only_that_backends_flows(site, protocol, mode):
    serve(site)
    for server in site.servers:
        name_each_message(server)
    weir = start(site, site.service(4, 7, mode, protocol=protocol, scheduler="round-robin",
                                    health=BY_FILE), workers=3)
    doomed, spared = flow_to_each(site, protocol)
    report(site.server, "no")
    settle(weir, "down", "up")
    if protocol == "tcp":
        with pytest.raises(ConnectionResetError):
            doomed.recv(1)
    else:
        wait_for(lambda: ask(doomed) == b"server2", "the flow to move")
    assert ask(spared) == b"server2"


def test_recovery_keeps_the_weight_and_drain_that_were_set_meanwhile(site):
    serve(site)
    report(site.server, "no")
    service = site.service(4, 80, scheduler="round-robin", health=BY_FILE)
    weir = start(site, service)
    settle(weir, "down", "up")
    weir.text("backend", "weight", "web", service["backends"][0], 3)
    weir.text("backend", "drain", "web", service["backends"][0])
    report(site.server, "ready")
    settle(weir, "up", "up")
    assert answers(site) == {"server2": 6}
    weir.text("backend", "enable", "web", service["backends"][0])
    assert answers(site, 8) == {"server1": 6, "server2": 2}


def test_a_backend_that_weir_cannot_check_stays_in_service(site):
    serve(site)
    weir = site.lab.weir({"ports": {"lan": {"host-interface": "none"}}, "pools": site.pools,
                          "services": {"web": site.service(4, 80, health=BY_FILE | {"fall": 1})}})
    weir.process.wait_for_output("is not being checked: cannot connect: Network is unreachable")
    for backend in backends(weir):
        assert (backend["health"], backend["check"]["failures"]) == ("up", 0)
    assert curl(site.client, VIP[4]).startswith(b"server")
