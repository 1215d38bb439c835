"""A failover pair on Linux bridges: who is master, and what outlives a change of that."""

import signal

import pytest

from lab import FAMILIES, wait_for
from lab.pair import Pair, PairTraffic, pair_scenario


@pytest.fixture
def pair(lab):
    return Pair(lab)


def test_a_thousand_connections_outlive_every_kind_of_failover(pair):
    traffic = PairTraffic(pair)
    for event, states in pair_scenario(pair, traffic):
        pair.expect(**states)
        assert traffic.check() > 1000, event
        assert pair.holders() == {node for node in states if states[node] == "master"}, event
    traffic.stop()
