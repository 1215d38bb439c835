"""What `weir check` says of a cluster's file."""

import json

import pytest
import yaml

from lab.daemon import merged
from lab.support import ROOT, run_program

EXAMPLE = yaml.safe_load((ROOT / "config/cluster.yaml").read_text())
PUBLIC = {"pools": {"public": {"addresses": "198.51.100.0/30"},
                    "spare": {"addresses": "198.51.100.4/30"}}}


def node_a(**settings):
    return {"cluster": {"nodes": {"a": settings}}}


def shares(**nodes):
    return {"pools": {"local": {"nodes": nodes}}}


def snat(number, **settings):
    return {"from": f"10.{number}.0.0/16", "out": "fabric", "pool": "public"} | settings


def dnat(port, active):
    return {"listen": f"203.0.113.20:{port}", "mode": "dnat", "active": active}


def check(changes):
    return run_program("weir", "check", "-c", "/dev/stdin",
                       input=json.dumps(merged(EXAMPLE, changes), indent=1))


@pytest.mark.parametrize("changes", [
    node_a(address="127.0.0.1:7400"),
    node_a(backup=None),
    {"announce": False},
    {"announce": {"enabled": True, "table": 300, "stall": "5s", "linger": "0s"}},
    PUBLIC | {"snat": {"x": snat(5), "y": snat(6, active="a"),
                       "z": snat(7, active="b", pool="spare")}},
    {"services": {"x": dnat(80, "b"), "y": dnat(81, "b")}},
])
def test_accepted(changes):
    result = check(changes)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("changes, cause", [
    ({"cluster": {"node": "d"}}, 'no node is named "d"'),
    ({"cluster": {"key-file": None}}, 'cluster needs "key-file"'),
    ({"cluster": None}, 'naming a node needs "cluster"'),
    (node_a(backup="a"), "cannot be its own backup"),
    (node_a(backup="z"), 'no node is named "z"'),
    (node_a(address="10.9.0.11"), "is not an IP address with a port"),
    (node_a(address="10.9.0.12:7400"), 'overlaps node "a"'),
    (shares(c=None), 'node "c" has no addresses'),
    (shares(d="10.1.1.1"), 'no node is named "d"'),
    (shares(A="10.1.1.1"), 'node "a" is named twice'),
    (shares(b="192.0.1.250-192.0.2.0"), 'cannot lie in a subnet of port "fabric"'),
    (shares(b="10.1.0.3"), "overlaps an address"),
    (shares(b="192.0.2.100"), 'cannot lie in a subnet of port "fabric"'),
    (shares(b="fd00:7::1"), 'pool "local" has no IPv4 address'),
    ({"pools": {"local": {"addresses": "10.2.0.1"}}}, "not both"),
    ({"pools": {"local": {"nodes": None}}}, 'a pool needs "addresses" or "nodes"'),
    ({"pools": {"local": {"nodes": None, "addresses": "10.2.0.1"}}}, 'needs "nodes" in place'),
    ({"pools": {"other": {"addresses": "10.1.0.5"}}}, 'is routed to node "b"'),
    ({"services": {"web": {"active": "a"}}}, "active needs mode: dnat"),
    ({"services": {"x": dnat(80, "a"), "y": dnat(81, "b")}}, 'is routed to node "a"'),
    ({"snat": {"x": snat(5, pool="local")}}, 'needs "addresses" in place'),
    (PUBLIC | {"snat": {"x": snat(5), "y": snat(6, active="b")}}, 'is in use on node "a"'),
    (PUBLIC | {"nat64": {"x": snat(5) | {"from": "fd00:5::/64"},
                         "y": snat(6, pool="spare", active="b") | {"from": "fd00:6::/64"}}},
     'is routed to node "a"'),
    ({"announce": {"enabled": True, "table": 254}}, "table:"),
])
def test_refused(changes, cause):
    result = check(changes)
    assert result.returncode == 1 and cause in result.stderr, result.stderr


def test_a_service_that_every_node_would_answer_arp_for_is_warned_of():
    result = check({"services": {"web": {"listen": "192.0.2.100:80"}}})
    assert result.returncode == 0 and 'lies in a subnet of port "fabric"' in result.stderr
