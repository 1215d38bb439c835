"""Cycles a packet without I/O: `weir bench`, and the sum over VPP's graph."""

import json
import subprocess

from lab import Lab, program

from .generator import generator, last_words
from .layout import memif_sockets
from .machine import MEGABYTE, hugepages, worker_cpus
from .model import BYTES, CYCLES, MPPS, Failure, Figure, Figures, Settings, Trial, summary
from .vpp import Nat, heap_size, vpp

# Packets between two readings of VPP's counters. Filling has the rounds of `weir bench`. Steady
# rounds are longer, so that what a reading does to the caches counts for little.
FILLING_ROUND, STEADY_ROUND, STEADY_ROUNDS = 16384, 65536, 64
WEIR_PACKETS = STEADY_ROUND * STEADY_ROUNDS


def weir_memory(flows: int, workers: int = 1) -> int:
    return 512 * MEGABYTE + 512 * flows * workers


def weir_bench(scenario: str, flows: int = 0, workers: int = 1) -> Trial:
    def run(settings: Settings) -> Figures:
        cpus = ",".join(map(str, worker_cpus(workers)))
        command = ["taskset", "-c", cpus, program("weir"), "bench", "--json", scenario,
                   "--quick" if settings.quick else f"--packets={WEIR_PACKETS}"]
        if flows:
            command.append(f"--flows={settings.flows(flows)}")
        with hugepages(settings, weir_memory(flows, workers)):
            done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            raise Failure(last_words(done.stderr))
        [result] = json.loads(done.stdout)["scenarios"]
        if not (result["hugepages"] or settings.quick):
            raise Failure("weir did not use the hugepages")
        if (result["workers"], result["cpus"]) != (workers, workers):
            raise Failure(f"weir ran {result['workers']} workers on {result['cpus']} CPUs")
        cost = Figure(result["best_cycles_per_packet"], result["median_cycles_per_packet"])
        rate = Figure(result["tsc_hz"] / cost.best / 1e6, result["tsc_hz"] / cost.median / 1e6)
        return {CYCLES: cost, MPPS: rate} | summary(BYTES, result["bytes_per_flow"])

    return Trial(run)


def vpp_graph(nat: Nat, wanted_flows: int, filling: bool = False, workers: int = 1) -> Trial:
    def run(settings: Settings) -> Figures:
        flows = settings.flows(wanted_flows)
        with hugepages(settings, heap_size(flows, workers) + 128 * MEGABYTE), Lab() as lab:
            with (vpp(settings, lab, nat, flows, workers) as device,
                  generator(lab.switch, nat.kind, flows, *memif_sockets(lab),
                            workers=workers) as load):
                def timed(command: str, count: int) -> float:
                    device.configure("clear runtime")
                    return device.graph_cycles(load.order(command, count).packets, workers)

                if filling:
                    costs = [timed("open", FILLING_ROUND) for _ in range(0, flows, FILLING_ROUND)]
                else:
                    load.establish()
                    costs = [timed("talk", STEADY_ROUND)
                             for _ in range(1 if settings.quick else STEADY_ROUNDS // workers)]
                device.check_sessions(nat, flows)
                memory = device.heap_used() - device.heap_without_nat
        return summary(CYCLES, *costs) | summary(BYTES, memory / flows)

    return Trial(run, needs_vpp=True)
