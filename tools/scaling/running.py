"""What a running weir reads and answers. Each scenario is played at scales 1 and 10.

Freed memory stays resident, so within a scenario the steps that need the most come last.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from ipaddress import IPv4Address

from lab import Lab, Weir, curl
from lab.rpc import Rpc, line, request
from lab.site import LAN
from lab.steered import Steered

from .cost import Cost, Meter, of_median, of_step, of_stop, since_start
from .world import BACKENDS, METRICS, World

REPEATS = 100  # of what is too quick to be measured once
CHECKPOINT_S = 3  # by then a change has been written to the state file


def exchange(weir: Weir, message: bytes, expected: bytes, clients: int = 1,
             repeats: int = REPEATS) -> None:
    with ExitStack() as stack:
        connections = [stack.enter_context(Rpc(weir)) for _ in range(clients)]
        for _ in range(repeats):
            for rpc in connections:
                rpc.send(message)
            for rpc in connections:
                assert expected in rpc.reader.readline()


def requests(lab: Lab, scale: int) -> Iterator[Cost]:
    lab.network("lan", *LAN)
    weir, stats = lab.weir({}), request("stats")
    size, batch, depth, clients = 100000 * scale, 25 * scale, 200 * scale, 12 * scale
    yield of_step(weir, f"requests in a batch, {REPEATS} times", batch,
                  lambda: exchange(weir, line([stats] * batch), b'"result"'))
    yield of_step(weir, f"levels of nesting, {REPEATS} times", depth, lambda: exchange(
        weir, b"[" * depth + b"]" * depth + b"\n", b"must be an object"))
    yield of_step(weir, f"clients, with {REPEATS} requests each", clients,
                  lambda: exchange(weir, line(stats), b'"result"', clients))
    # Empty objects take the most memory for their length.
    yield of_step(weir, "bytes in a line", size, lambda: exchange(
        weir, b"[" + b"{}," * (size // 3) + b"0]\n", b"a batch must hold", repeats=1))


def list_all(weir: Weir, method: str, expected: int) -> None:
    with Rpc(weir) as rpc:
        page = rpc.call(method)
        count = len(page[method])
        while page["cursor"] is not None:
            page = rpc.call(method, cursor=page["cursor"])
            count += len(page[method])
    assert count == expected, f"listed {count} {method}"


def restored(lab: Lab, world: World) -> Weir:
    lab.network("lan", *LAN)
    world.write_state(lab.directory)
    weir = lab.weir(world.config(lab.directory))
    assert f"restored {world.flows} of" in weir.log(), weir.log()
    return weir


def flows(lab: Lab, noun: str, count: int, world: World) -> Iterator[Cost]:
    weir = restored(lab, world)
    yield since_start(weir, f"{noun}: start and restore", count)
    yield of_step(weir, f"{noun}: list", count, lambda: list_all(weir, "flows", count))
    yield of_step(weir, f"{noun}: count by source", count,
                  lambda: weir.text("flows", "--count-by", "source"))
    yield of_stop(weir, f"{noun}: save and stop", count)


def names(lab: Lab, noun: str, count: int, world: World) -> Iterator[Cost]:
    weir = restored(lab, world)
    yield since_start(weir, f"{noun}: start and restore", count)
    weir.write(world.config(lab.directory, order=-1))
    yield of_step(weir, f"{noun}: reload", count, lambda: weir.text("reload"))
    time.sleep(CHECKPOINT_S)
    yield of_median(weir, f"{noun}: change a weight", count, lambda run: weir.text(
        "backend", "weight", "service0", IPv4Address(BACKENDS), 1 + run))
    yield of_step(weir, f"{noun}: checkpoint", count, lambda: time.sleep(CHECKPOINT_S))
    yield of_step(weir, f"{noun}: scrape", count,
                  lambda: curl(lab.gateway, METRICS[0], "/metrics", METRICS[1]))
    yield of_step(weir, f"{noun}: list", count, lambda: list_all(weir, "services", world.services))
    yield of_stop(weir, f"{noun}: save and stop", count)


def replication(lab: Lab, noun: str, count: int, world: World) -> Iterator[Cost]:
    cluster = Steered(lab, {"a": "b", "b": "a"})
    a, b = (cluster.machines[node].directory for node in "ab")
    world.write_state(a)
    sender = Meter(cluster.start("a", changes=world.config(a)))
    receiver = cluster.start("b", changes=world.config(b, order=-1))
    cluster.settle()
    costs = [sender.read(f"{noun}: send to a peer", count),
             since_start(receiver, f"{noun}: start and receive", count)]
    assert cluster.counter("b", "copies_made") == world.flows, receiver.text("cluster")
    yield from costs


Scene = Callable[[Lab, int], Iterator[Cost]]
Play = Callable[[Lab, str, int, World], Iterator[Cost]]
SUBJECTS: dict[str, tuple[int, Play, Callable[[int], World]]] = {
    "flows": (100000, flows, lambda count: World(1, 10, count)),
    "services": (1000, names, lambda count: World(count, 10, 10 * count)),
    "backends": (6500, names, lambda count: World(1, count, count)),
}


def scenario(noun: str, play: Play, lab: Lab, scale: int) -> Iterator[Cost]:
    usual, _, world = SUBJECTS[noun]
    return play(lab, noun, usual * scale, world(usual * scale))


SCENARIOS: dict[str, Scene] = {"requests": requests}
for subject in SUBJECTS:
    SCENARIOS[subject] = partial(scenario, subject, SUBJECTS[subject][1])
    SCENARIOS[f"replication of {subject}"] = partial(scenario, subject, replication)


def measure(name: str, scale: int) -> list[Cost]:
    with Lab() as lab:
        return list(SCENARIOS[name](lab, scale))
