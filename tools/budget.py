"""Counts the instructions that a worker spends on a packet, and compares them with the budget.

Exit status, as `git bisect run` wants it: 0 within the budget, 1 over it, 125 if this commit cannot
be built or counted, and 128 for a mistake that no other commit would mend.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("WEIR_BUILD", ROOT / "build"))
BUDGET = "tests/budget.txt"
HEADING = "# Instructions a packet: x86-64, Debian 12's gcc, default options. See tools/budget.\n"
TOLERANCE_PERCENT = 2.0
PACKETS = 16384
OVER, SKIP, ABORT = 1, 125, 128

# Only the workers' turns count, and only while the benchmark times them. The stars allow for the
# suffixes that a compiler gives to functions.
CALLGRIND = ["valgrind", "--quiet", "--tool=callgrind", "--toggle-collect=take_turn*",
             "--zero-before=testbed_reset_stopwatch*", "--dump-after=time_rounds*"]
# valgrind takes `rep stosb` a byte at a time, which would make every start slow.
TUNABLES = {"GLIBC_TUNABLES": "glibc.cpu.x86_rep_stosb_threshold=0x7fffffff"}
# Loading every DPDK driver would take half of each run. The counts are the same without.
FEW_DRIVERS = BUILD / "tests/few_drivers.so"


class Stop(Exception):
    def __init__(self, status: int, cause: str):
        super().__init__(cause)
        self.status = status


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Stop(ABORT, f"{message}; see --help")


def parse_budget(text: str, origin: str) -> dict[str, float]:
    budget = {}
    for number, line in enumerate(text.splitlines(), 1):
        if row := re.fullmatch(r"\s*([\w-]+)\s+([1-9]\d*(?:\.\d+)?)\s*", line):
            budget[row[1]] = float(row[2])
        elif line.strip() and not line.startswith("#"):
            raise Stop(ABORT, f"{origin}:{number}: expected a scenario and a number")
    if not budget:
        raise Stop(ABORT, f"{origin} names no scenario")
    return budget


def read_budget(path: Path, revision: str | None) -> dict[str, float]:
    if not revision:
        try:
            return parse_budget(path.read_text(), str(path))
        except OSError as error:
            raise Stop(ABORT, f"cannot read {path}: {error.strerror}")
    origin = f"{revision}:{BUDGET}"
    shown = subprocess.run(["git", "-C", ROOT, "show", origin], capture_output=True, text=True)
    if shown.returncode:
        raise Stop(ABORT, f"cannot read {origin}: {shown.stderr.strip()}")
    return parse_budget(shown.stdout, origin)


def count(scenario: str, profiles: Path | None) -> float:
    preload = {"LD_PRELOAD": str(FEW_DRIVERS.resolve())} if FEW_DRIVERS.exists() else {}
    with tempfile.TemporaryDirectory() as directory:
        run = subprocess.run(
            [*CALLGRIND, f"--callgrind-out-file={directory}/%p", BUILD / "weir", "bench", "--json",
             "--quick", "--no-hugepages", f"--packets={PACKETS}", scenario],
            capture_output=True, text=True, env=os.environ | TUNABLES | preload)
        if run.returncode:
            raise Stop(SKIP, f"cannot count {scenario}:\n{run.stderr.strip()}")
        profile = "".join(dump.read_text() for dump in Path(directory).glob("*.1"))
    total = re.search(r"^totals: ([1-9]\d*)", profile, re.MULTILINE)
    if not total:
        raise Stop(SKIP, f"callgrind saw no take_turn() within time_rounds() in {scenario}")
    if profiles:
        profiles.mkdir(parents=True, exist_ok=True)
        # callgrind_annotate would charge everything to calls that began before the count did.
        (profiles / scenario).write_text(re.sub(r"(\ncalls=0 .*\n\S+) \d+", r"\1 0", profile))
    return int(total[1]) / int(json.loads(run.stdout)["scenarios"][0]["packets"])


def report(scenario: str, counted: float, allowed: float | None, tolerance: float) -> bool:
    """Prints a row. False if the count is over the budget."""
    if allowed is None:
        print(f"{scenario:24} {counted:9.1f}", flush=True)
        return True
    change = 100 * (counted / allowed - 1)
    verdict = "OVER" if change > tolerance else "under: --update" if change < -tolerance else ""
    print(f"{scenario:24} {counted:9.1f} {allowed:9.1f} {change:+7.1f}%  {verdict}".rstrip(),
          flush=True)
    return change <= tolerance


def parse_arguments() -> argparse.Namespace:
    parser = Parser(prog="tools/budget", description=__doc__,
                    formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO",
                        help="of `weir bench`; the default is all that the budget names")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--update", action="store_true", help="write the counts to the budget")
    action.add_argument("--against", metavar="COMMIT",
                        help="take the budget from this commit, as a bisection must")
    parser.add_argument("--budget", type=Path, default=ROOT / BUDGET, metavar="FILE",
                        help=f"in place of {BUDGET}")
    parser.add_argument("--tolerance", type=float, default=TOLERANCE_PERCENT, metavar="PERCENT",
                        help="how far a count may exceed the budget (default %(default)s)")
    parser.add_argument("--profiles", type=Path, metavar="DIRECTORY",
                        help="keep each scenario's profile there, for callgrind_annotate")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    budget = read_budget(options.budget, options.against)
    scenarios = options.scenarios or list(budget)
    if not options.update and (unknown := set(scenarios) - set(budget)):
        raise Stop(ABORT, f"the budget has no {', '.join(sorted(unknown))}; --update adds it")

    print(f"{'SCENARIO':24} {'COUNTED':>9} {'BUDGET':>9} {'CHANGE':>8}", flush=True)
    within = True
    # Each run gets one CPU, on which several workers take turns in a fixed order.
    cpus = list(os.sched_getaffinity(0))
    with ThreadPoolExecutor(len(cpus),
                            initializer=lambda: os.sched_setaffinity(0, {cpus.pop()})) as pool:
        counts = pool.map(lambda scenario: count(scenario, options.profiles), scenarios)
        for scenario, counted in zip(scenarios, counts):
            within &= report(scenario, counted, budget.get(scenario), options.tolerance)
            budget[scenario] = counted
    if options.update:
        rows = (f"{scenario:24} {counted:7.1f}\n" for scenario, counted in budget.items())
        options.budget.write_text(HEADING + "".join(rows))
    return 0 if within or options.update else OVER


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Stop as stop:
        print(f"tools/budget: {stop}", file=sys.stderr)
        sys.exit(stop.status)
