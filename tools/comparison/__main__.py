"""Reads the arguments, runs the trials in turn, and reports."""

import argparse
import json
import os
import signal
import sys
import time
from pathlib import Path

from lab import exit_on_signals

from . import machine
from .model import Failure, Outcome, Part, Results, Row, Settings
from .parts import PARTS, SCALE
from .plot import plot
from .report import markdown, number, part_json

# Filling a larger table takes so long that it is done in the first round only.
FLOWS_IN_EVERY_ROUND = 1_000_000

Plan = list[tuple[Part, Row]]


def vpp_program(text: str) -> Path:
    for path in (Path(text), Path(text, "bin/vpp")):
        if path.is_file() and os.access(path, os.X_OK):
            return path.resolve()
    raise argparse.ArgumentTypeError(f"{text} is neither a program nor a directory with bin/vpp")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def svg_file(text: str) -> Path:
    if Path(text).is_dir() or not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a file's name in an existing directory")
    return Path(text)


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tools/compare", description="Measures weir beside VPP, testpmd and the kernel, and prints "
        "Markdown tables. It needs root, and installs what is missing.")
    parser.add_argument("names", nargs="*", metavar="NAME",
                        help=f"a part or a row (default: every part but {SCALE.name})")
    parser.add_argument("--list", action="store_true", help="name the parts and their rows")
    parser.add_argument("--vpp", type=vpp_program, metavar="PATH",
                        help="VPP's program, or the directory that has it as bin/vpp")
    parser.add_argument("--rounds", type=positive, default=2, metavar="N",
                        help="how often each contender is started (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")
    parser.add_argument("--plot", type=svg_file, metavar="FILE",
                        help=f"also run the part {SCALE.name}, and draw it as SVG")
    parser.add_argument("--quick", action="store_true",
                        help="few flows and no hugepages: enough to check, not to measure")
    parser.add_argument("--packages", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    known = {each.name for part in PARTS for each in part.rows} | {part.name for part in PARTS}
    for name in arguments.names:
        if name not in known:
            parser.error(f"there is no part or row '{name}'; --list names them")
    return arguments


def choose(names: list[str], plotting: bool) -> Plan:
    wanted = set(names or (part.name for part in PARTS if part is not SCALE))
    if plotting and not any(row.name in wanted for row in SCALE.rows):
        wanted.add(SCALE.name)
    return [(part, row) for part in PARTS for row in part.rows if wanted & {part.name, row.name}]


def run(plan: Plan, rounds: int, settings: Settings, results: Results) -> None:
    """Contenders follow each other within a row, and each round turns their order around."""
    steps = [(part, row, column) for turn in range(rounds) for part, row in plan
             for column in range(len(row.trials))[::-1 if turn % 2 else 1]
             if (settings.vpp or not row.trials[column].needs_vpp)
             and (turn == 0 or row.flows <= FLOWS_IN_EVERY_ROUND)]
    for step, (part, row, column) in enumerate(steps, 1):
        outcome = results.setdefault(row.name, [Outcome() for _ in row.trials])[column]
        started, metric = time.monotonic(), row.lines[0].metric
        print(f"[{step}/{len(steps)}] {row.name}, {part.contenders[column]}: ", end="",
              file=sys.stderr, flush=True)
        try:
            outcome.rounds.append(row.trials[column].run(settings))
            verdict = f"{number(outcome.rounds[-1][metric].best)} {metric.unit}"
        except Exception as error:  # whatever it is, the other trials go on
            outcome.errors.append(" ".join(str(error).split()) or repr(error))
            verdict = f"FAILED: {outcome.errors[-1]}"
        print(f"{verdict} ({time.monotonic() - started:.0f} s)", file=sys.stderr)


def compare(arguments: argparse.Namespace, plan: Plan) -> int:
    results: Results = {}
    status = 0
    exit_on_signals()
    try:
        run(plan, arguments.rounds, Settings(arguments.vpp, arguments.quick), results)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        status = 128 + signal.SIGINT
    parts = [table for part in PARTS if (table := part_json(part, results))["lines"]]
    report = {"machine": machine.description(), "rounds": arguments.rounds,
              "quick": arguments.quick, "parts": parts}
    print(json.dumps(report, indent=2) if arguments.json else markdown(report), flush=True)
    if arguments.plot and status == 0:
        try:
            plot(SCALE, results, arguments.plot)
        except (Failure, OSError) as error:
            sys.exit(f"tools/compare: cannot draw {arguments.plot}: {error}")
    return status or int(any(part["errors"] for part in parts))


def main() -> int:
    arguments = read_arguments()
    plan = choose(arguments.names, bool(arguments.plot))
    if arguments.list:
        for part in PARTS:
            print(f"{part.name}: {' '.join(row.name for row in part.rows)}")
    elif arguments.packages:
        print("packages:", *{package for part, _ in plan for package in part.packages},
              *["gnuplot-nox"] * bool(arguments.plot))
    else:
        return compare(arguments, plan)
    return 0


if __name__ == "__main__":
    sys.exit(main())
