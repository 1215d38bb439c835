"""Checks of text, DNS, certificates, single backends and the service's address, on real servers."""

import shutil
import socket

from lab import FAMILIES, VIP, Site, TcpServer, UdpServer, curl, nginx, wait_for
from lab.direct import DirectServer
from lab.support import endpoint

QUICK = {"interval": "200ms", "timeout": "5s", "fall": 1, "rise": 1}


def outcomes(weir):
    """For each service, "up" or the cause for each backend that is checked, once all have been."""
    def outcome(backend):
        check = backend["check"]
        return "up" if backend["health"] == "up" and check["passes"] else check["cause"]
    found = {service["name"]: [outcome(each) for each in service["backends"] if each["check"]]
             for service in weir.ctl("services")["services"]}
    return all(map(all, found.values())) and found


def expect(weir, wanted):
    try:
        wait_for(lambda: outcomes(weir) == wanted, "the verdicts")
    except TimeoutError:
        assert outcomes(weir) == wanted


def run_checks(site, rows):
    """Each row is a port, a check and its outcome. They share one weir."""
    weir = site.weir(**{
        f"s{number}": site.service(4, number, to_port=port, health=QUICK | check)
        for number, (port, check, _) in enumerate(rows, 1)})
    expect(weir, {f"s{number}": [row[2]] for number, row in enumerate(rows, 1)})
    return weir


def mail_server(heard, greeting, answer=b"250-mail\r\n250 fine\r\n"):
    def serve(connection):
        connection.sendall(greeting)
        for reply in (answer, b"221 bye\r\n"):
            heard.add(connection.recv(100))
            connection.sendall(reply)
    return serve


def test_text_smtp_and_dns(lab):
    site, heard, lacks = Site(lab), set(), "the reply lacks the expected text"
    nginx(site.server)
    TcpServer(site.server, 7)
    TcpServer(site.server, 25, mail_server(heard, b"220-mail\r\n220 ready\r\n"))
    TcpServer(site.server, 26, mail_server(set(), b"554 no service 220\r\n"))
    TcpServer(site.server, 27, mail_server(set(), b"220 ready\r\n", b"421 closing\r\n"))
    site.server.spawn(
        "dnsmasq", "-d", "-C", "/dev/null", "--no-resolv", "--no-hosts", "--local=/example/",
        "--host-record=www.example,192.0.2.7,2001:db8::7", "--txt-record=state.example,all well")
    site.server.wait_for_listener(53)
    UdpServer(site.server, 54)
    get, www = "GET / HTTP/1.0\r\n\r\n", {"type": "dns", "name": "www.example"}
    absent = "the answer lacks the expected record"
    run_checks(site, [
        (80, {"type": "tcp", "send": get, "expect": "server1"}, "up"),
        (80, {"type": "tcp", "send": get, "expect": "server2"}, lacks),
        (80, {"type": "tcp", "send": get}, "up"),
        (80, {"type": "tcp", "expect": "x", "timeout": "300ms"}, "no answer within 300 ms"),
        (7, {"type": "tcp", "send": "hex:00ff", "expect": "hex:00ff"}, "up"),
        (7, {"type": "tcp", "send": "PING", "expect": "PONG", "timeout": "300ms"}, lacks),
        (26, {"type": "tcp", "expect": "no service"}, "up"),
        (25, {"type": "smtp", "host": "lb.example"}, "up"),
        (26, {"type": "smtp"}, "SMTP status 554 in the greeting"),
        (27, {"type": "smtp"}, "SMTP status 421 after HELO"),
        (53, {"type": "dns"}, "up"),
        (53, www | {"expect": "192.0.2.7"}, "up"),
        (53, www | {"expect": "192.0.2.8"}, absent),
        (53, www | {"record": "AAAA", "expect": "2001:db8:0::7"}, "up"),
        (53, {"type": "dns", "name": "state.example", "record": "txt", "expect": "well"}, "up"),
        (53, {"type": "dns", "name": "state.example", "record": "TXT", "expect": "state"}, absent),
        (53, {"type": "dns", "name": "none.example"}, "DNS status NXDOMAIN"),
        (53, {"type": "dns", "name": "elsewhere.test"}, "DNS status REFUSED"),
        (54, {"type": "dns", "timeout": "300ms"}, "no answer within 300 ms"),
        (55, {"type": "dns"}, "Connection refused")])
    assert heard - {b""} == {b"HELO lb.example\r\n", b"QUIT\r\n"}


def certificate(site, name, *options):
    path = site.lab.directory / name
    site.server.run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj",
                    f"/CN={name}", "-keyout", f"{path}.key", "-out", f"{path}.pem", *options)
    return str(path)


def test_certificates_are_verified_on_request(lab, monkeypatch):
    site = Site(lab)
    ca, other, public = (certificate(site, name) for name in ("ca", "other", "public"))
    for port, signer, names in ((443, ca, f"DNS:shop.example,IP:{site.server.ip[4]}"),
                                (444, public, "DNS:*.shop.example")):
        leaf = certificate(site, f"leaf{port}", "-CA", f"{signer}.pem", "-CAkey", f"{signer}.key",
                           "-addext", f"subjectAltName={names}")
        nginx(site.server, port=port, listen="ssl",
              extra=f"ssl_certificate {leaf}.pem; ssl_certificate_key {leaf}.key;")
    site.server.spawn("openssl", "s_server", "-accept", 445, "-www", "-nocert", "-tls1_2",
                      "-cipher", "aNULL:@SECLEVEL=0")
    site.server.wait_for_listener(445)
    monkeypatch.setenv("SSL_CERT_FILE", f"{public}.pem")  # stands for the system's
    system = {"type": "https", "verify": True}
    unknown = "TLS: unable to get local issuer certificate"
    given = system | {"ca-file": f"{ca}.pem"}
    weir = run_checks(site, [
        (443, system | {"ca-file": f"{other}.pem", "host": "shop.example"}, unknown),
        (443, given | {"host": "shop.example:443"}, "up"),
        (443, given | {"host": "evil.example"}, "TLS: hostname mismatch"),
        (443, given, "up"),
        (443, given | {"host": "10.0.0.99"}, "TLS: IP address mismatch"),
        (443, system | {"host": "shop.example"}, unknown),
        (444, system | {"host": "www.shop.example"}, "up"),
        (444, given | {"host": "www.shop.example"}, unknown),
        (445, {"type": "https"}, "up"),
        (445, given, "TLS: sslv3 alert handshake failure"),
        (443, given | {"ca-file": "/nowhere"}, "cannot load ca-file: No such file or directory"),
        (443, given | {"ca-file": f"{ca}.key"},
         "cannot load ca-file: no certificate in PEM can be read")])
    shutil.copy(f"{ca}.pem", f"{other}.pem")
    wait_for(lambda: outcomes(weir)["s1"] == ["up"], "the new file to be read")


def test_each_backend_has_its_port_and_an_unchecked_backup_takes_over_from_too_few(lab):
    site = Site(lab, servers=3)
    for server in site.servers:
        nginx(server)
    admin = nginx(site.servers[1], port=9002)
    nginx(site.servers[0], port=9001)
    one, two, sorry = (endpoint(server.ip[4], 80) for server in site.servers)
    weir = site.weir(web=site.service(
        4, 80, scheduler="round-robin", min_healthy=2,
        health=QUICK | {"type": "http", "port": 9001, "initial": "down"}) | {"backends": [
            one, {"address": two, "health-port": 9002},
            {"address": sorry, "backup": True, "health": "none"}]})

    def served():
        return {curl(site.client, VIP[4]).decode().strip() for _ in range(4)}

    expect(weir, {"web": ["up", "up"]})
    assert served() == {"server1", "server2"} and not weir.service("web")["too_few_healthy"]
    admin.stop()
    expect(weir, {"web": ["up", "Connection refused"]})
    assert served() == {"server3"} and weir.service("web")["too_few_healthy"]
    assert weir.service("web")["backends"][2]["health"] == "unchecked"
    assert "service web: fewer than 2 backends are healthy" in weir.log()

    weir.config["services"]["web"]["backends"][1] = {"address": two,
                                                     "health": QUICK | {"type": "tcp"}}
    weir.reload(weir.config)
    expect(weir, {"web": ["up", "up"]})
    assert served() == {"server1", "server2"}


def test_direct_return_is_checked_at_the_services_address_by_way_of_each_backend(lab):
    """The second server runs too, but has lost the service's address. The third has no tunnel."""
    site = Site(lab, servers=3)
    good, bare, plain = site.servers
    DirectServer(good, VIP)
    plain.configure(*(f"address add {address} dev lo" for address in VIP.values()))
    plain.sysctl({"ipv4.conf.all.arp_ignore": 1, "ipv4.conf.all.arp_announce": 2})
    ports = {"dsr": 81, "ipip": 82, "gue": 83}
    for server in site.servers:
        nginx(server, {"big": b"." * 100_000 + b"end"}, port=81,
              extra="".join(f"listen {port}; listen [::]:{port};" for port in (82, 83, 84))
              + "location = /at { return 200 $server_addr; }")
    for family in FAMILIES:
        udp = good.bound(socket.SOCK_DGRAM, VIP[family], 53)
        udp.settimeout(0.05)
        good.repeat(lambda udp=udp: reflect(udp))
    check = QUICK | {"type": "http", "target": "service", "path": "/at", "timeout": "1s"}
    services = {f"{mode}{family}": site.service(family, port, mode,
                                                health=check | {"expect": VIP[family]})
                for mode, port in ports.items() for family in FAMILIES}
    services["across"] = site.service(6, 84, "gue", to_family=4,
                                      health=check | {"path": "/big", "expect": "end"})
    services["own"] = site.service(4, 84, "dsr", health=check | {"target": "backend"})
    for family in FAMILIES:
        services[f"udp{family}"] = site.service(family, 53, "dsr", protocol="udp", health=QUICK | {
            "type": "udp", "target": "service", "send": "x", "timeout": "1s"})
    weir = site.weir(workers=2, **services)

    silent = "no connection within 1000 ms"
    expect(weir, {name: ["up", silent, "up" if name.startswith("dsr") else silent]
                  for name in services}
           | {f"udp{family}": ["up", "no answer within 1000 ms", "Connection refused"]
              for family in FAMILIES} | {"own": ["up"] * 3})
    assert not any(weir.service(name)["created"] for name in services)
    bare.configure(f"address add {VIP[4]} dev lo")
    wait_for(lambda: outcomes(weir)["dsr4"] == ["up"] * 3, "the mended backend")


def reflect(udp):
    try:
        udp.sendto(*udp.recvfrom(100))
    except TimeoutError:
        pass
