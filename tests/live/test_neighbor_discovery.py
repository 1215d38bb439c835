"""weir as a station on a link: ping, ARP and neighbor discovery against Linux."""

import json

import pytest
from lab import VIP, Site, UdpServer, curl, endpoint, nginx, wait_for
from lab.relay import Filter
from lab.traffic import ask, wait_for_answer

pytestmark = pytest.mark.parametrize("family", [4, 6])
MAC = "02:00:00:00:00:42"


def neighbor_mac(host, address):
    entries = json.loads(host.run("ip", "-json", "neighbor", "show", address))
    return entries[0].get("lladdr") if entries else None


def test_own_and_service_addresses_answer_ping(lab, family):
    site = Site(lab)
    site.weir(workers=3, web=site.service(family, 80))
    for address in (site.wan.address(family, 1), VIP[family]):
        assert f"from {address}: icmp_seq=1" in site.client.ping(address)


def test_forwarding_takes_one_hop(lab, family):
    site = Site(lab)
    lab.weir({"forwarding": True})
    assert "ttl=63" in site.client.ping(site.server.ip[family])


@pytest.mark.parametrize("device", ["tap", "af_packet"])
def test_only_its_addresses_resolve_and_to_the_configured_mac(lab, device, family):
    site = Site(lab, device)
    nginx(site.server)
    own, vip, unused = (site.wan.address(family, number) for number in (1, 10, 77))
    lab.weir({"ports": {"wan": {"mac": MAC}}, "pools": site.pools,
              "services": {"web": site.service(family, 80, listen=endpoint(vip, 80))}})
    site.client.udp(family).sendto(b"anyone?", (unused, 9))
    assert curl(site.client, vip) == b"server1\n"
    site.client.ping(own)
    assert [neighbor_mac(site.client, address) for address in (own, vip, unused)] == [
        MAC, MAC, None]


def test_addresses_are_announced_at_the_start(lab, family):
    site = Site(lab)
    addresses = [site.wan.address(family, number) for number in (1, 10)]
    site.client.configure(*(f"neighbor add {address} lladdr 02:00:00:00:00:99 dev eth0 nud stale"
                            for address in addresses))
    lab.weir({"ports": {"wan": {"mac": MAC}}, "pools": site.pools,
              "services": {"web": site.service(family, 80, listen=endpoint(addresses[1], 80))}})
    for address in addresses:
        wait_for(lambda: neighbor_mac(site.client, address) == MAC, f"{address} to be announced")


def test_backends_are_resolved_before_any_traffic(lab, family):
    site = Site(lab)
    site.server.configure(f"link set eth0 address {MAC}")
    weir = site.weir(web=site.service(family, 80))
    wait_for(lambda: MAC in weir.text("neighbors"), "the backend's MAC")


def test_the_first_packets_wait_for_their_next_hop(lab, family):
    wire = Filter()
    site = Site(lab, server_wire=wire)
    weir = lab.weir({"forwarding": True}, workers=3)
    sender, receiver = site.client.udp(family), site.server.udp(family, 9)
    wire.loses = lambda frame, outbound: True
    for data in (b"one", b"two"):
        sender.sendto(data, (site.server.ip[family], 9))
    wait_for(lambda: weir.stats()["packets"]["held"] == 2, "both to be held")
    wire.loses = lambda frame, outbound: False
    assert [receiver.recv(10), receiver.recv(10)] == [b"one", b"two"]


def test_a_silent_next_hop_is_given_up(lab, family):
    site = Site(lab)
    weir = lab.weir({"forwarding": True})
    site.client.udp(family).sendto(b"anyone?", (site.lan.address(family, 77), 9))
    weir.wait_for_drop("neighbor-unresolved")
    assert weir.stats()["packets"]["held"] == 0


def test_a_static_neighbor_needs_no_answer(lab, family):
    site = Site(lab)
    site.server.configure(f"link set eth0 address {MAC} arp off")
    site.server.nft("table ip6 mute { chain in { type filter hook input priority 0; "
                    "icmpv6 type nd-neighbor-solicit drop; }; }")
    lab.weir({"forwarding": True, "neighbors": {site.server.ip[family]: MAC}})
    receiver = site.server.udp(family, 9)
    site.client.udp(family).sendto(b"hello", (site.server.ip[family], 9))
    assert receiver.recv(10) == b"hello"


@pytest.mark.parametrize("announced", [1, 0])
def test_live_flows_follow_a_neighbor_to_its_new_mac(lab, family, announced):
    site = Site(lab)
    UdpServer(site.server, 7)
    site.weir(workers=3, echo=site.service(family, 7, protocol="udp"))
    flows = [site.client.connect_udp(VIP[family], 7) for _ in range(12)]
    assert all(ask(flow) == b"hello" for flow in flows)
    site.server.sysctl({"ipv4.conf.eth0.arp_notify": announced,
                        "ipv6.conf.eth0.ndisc_notify": announced})
    site.server.configure(f"link set eth0 address {MAC}")
    # Unannounced, the change is found by the refresh after 15 s.
    for flow in flows:
        wait_for_answer(flow, timeout=10 if announced else 60)


@pytest.mark.parametrize("mode", ["fullnat", "dnat"])
@pytest.mark.parametrize("synproxy", ["off", "always"])
def test_replies_go_to_the_sender_without_a_route(lab, family, mode, synproxy):
    site = Site(lab)
    outside = lab.network("outside", "192.0.2.0/24", "2001:db8:9::/64", device=None)
    site.client.route_for(outside, 1)
    distant = lab.host("distant", outside, 2)
    nginx(site.server)
    site.weir(workers=3, web=site.service(family, 80, mode, reply_via="sender", synproxy=synproxy))
    assert [curl(distant, VIP[family]) for _ in range(6)] == [b"server1\n"] * 6
