"""Cost against flow count, drawn by gnuplot."""

import subprocess
from pathlib import Path

from .model import CYCLES, Failure, Part, Results

COLORS = ("#0b62a4", "#c4540a")
SETUP = """
set terminal svg size 640,380 font "sans-serif,13" background "white"
set title "FULLNAT, TCP, one core"
set xlabel "Flows"
set ylabel "TSC cycles a packet"
set logscale x
set format x "%.0s%c"
set yrange [0:*]
set autoscale xfix
set offsets graph 0.03, graph 0.03, 0, 0
set grid linecolor "#c0c0c0"
set border 3
set tics nomirror
set key top left reverse Left
"""


def plot(part: Part, results: Results, file: Path) -> None:
    script, curves = SETUP, []
    for column, (name, color) in enumerate(zip(part.contenders, COLORS)):
        points = [f"{row.flows} {figure.best} {figure.median}\n" for row in part.rows
                  if row.name in results and (figure := results[row.name][column].figure(CYCLES))]
        if points:
            script += f"${name} << END\n{''.join(points)}END\n"
            curves += [f'${name} using 1:2 with linespoints pt 7 ps 0.6 lw 2 lc "{color}" '
                       f'title "{name}, best"',
                       f'${name} using 1:3 with lines dt 2 lc "{color}" title "{name}, median"']
    if not curves:
        raise Failure("there is nothing to plot")
    done = subprocess.run(["gnuplot"], input=f"{script}plot {', '.join(curves)}\n",
                          capture_output=True, text=True)
    if done.returncode != 0:
        raise Failure(f"gnuplot failed: {done.stderr.strip()}")
    file.write_text(done.stdout)
