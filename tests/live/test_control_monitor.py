"""What the control core notices by itself."""

from lab import VIP, Site, TcpServer, UdpServer, wait_for
from lab.traffic import ask, exchange


def synproxy(weir):
    return weir.service("web")["synproxy"]


def test_the_syn_proxy_turns_itself_on_and_off_and_breaks_no_connection(lab):
    site = Site(lab)
    TcpServer(site.server, 80)
    weir = lab.weir({"pools": site.pools, "services": {
        "web": site.service(4, 80, synproxy="auto", synproxy_auto={"syn-rate": 20})}}, workers=3)
    before = site.client.connect(VIP[4], 80)
    assert synproxy(weir) == {"mode": "auto", "active": False, "switches": 0}

    def connect_until_proxied():
        for _ in range(30):
            assert exchange(site.client.connect(VIP[4], 80), b"hello") == b"hello"
        return weir.service("web")["events"]["cookies_accepted"]

    wait_for(connect_until_proxied, "a cookie")
    during = site.client.connect(VIP[4], 80)
    weir.reload(weir.config | {"timeouts": {"udp": "1m"}})
    assert synproxy(weir) == {"mode": "auto", "active": True, "switches": 1}
    assert "service web: SYN proxy on: " in weir.log() and "`syn-rate` of 20" in weir.log()
    assert weir.ctl("config", "diff")["differences"] == []
    weir.process.wait_for_output("service web: SYN proxy off: ")
    assert synproxy(weir) == {"mode": "auto", "active": False, "switches": 2}
    assert ask(before) == ask(during) == b"hello"


def test_running_out_of_ports_is_logged_once_with_the_cure(lab):
    site = Site(lab)
    UdpServer(site.server, 53)
    weir = lab.weir({"pools": {"local4": {"addresses": [site.local[4]], "ports": "2000-2000"}},
                     "services": {"dns": site.service(4, 53, protocol="udp")}})
    assert ask(site.client.connect_udp(VIP[4], 53)) == b"hello"
    refused = site.client.udp(4)
    refused.sendto(b"x", (VIP[4], 53))
    weir.process.wait_for_output("dropped 1 as ports-exhausted")
    assert "Add addresses to the pool" in weir.log()
    refused.sendto(b"x", (VIP[4], 53))
    wait_for(lambda: weir.dropped("ports-exhausted") == 2, "the second drop")
    # The line about this drain comes from a later round than the second drop.
    weir.text("backend", "drain", "dns", "10.0.0.11:53")
    weir.text("flows", "flush")
    weir.process.wait_for_output("has finished draining")
    assert weir.log().count("as ports-exhausted") == 1
