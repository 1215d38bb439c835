"""The results as JSON, and that as Markdown."""

from dataclasses import asdict

from lab import Json

from .model import Figure, Line, Outcome, Part, Results


def ratio(line: Line, first: Figure | None, second: Figure | None) -> Figure | None:
    if not (first and second and line.metric.has_ratio):
        return None
    above, below = (first, second) if line.metric.more_is_better else (second, first)
    if min(below.best, below.median) <= 0:
        return None
    return Figure(above.best / below.best, above.median / below.median)


def line_json(part: Part, row: str, line: Line, outcomes: list[Outcome]) -> Json:
    figures = [outcome.figure(line.metric) for outcome in outcomes]
    times = ratio(line, figures[0], figures[1])
    judged = figures[0] if line.goal and line.goal.absolute else times
    return {
        "row": row, "work": line.label, "unit": line.metric.unit,
        "figures": {name: figure and asdict(figure)
                    for name, figure in zip(part.contenders, figures)},
        "ratio": times and asdict(times),
        "goal": line.goal and asdict(line.goal),
        "met": line.goal.is_met_by(judged.best) if line.goal and judged else None,
    }


def part_json(part: Part, results: Results) -> Json:
    rows = [row for row in part.rows if row.name in results]
    return {
        "name": part.name, "title": part.title, "contenders": part.contenders,
        "lines": [line_json(part, row.name, line, results[row.name])
                  for row in rows for line in row.lines],
        "errors": [{"row": row.name, "contender": name, "error": error} for row in rows
                   for name, outcome in zip(part.contenders, results[row.name])
                   for error in outcome.errors],
    }


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 or value == 0 else 1 if value >= 10 else 2}f}"


def cell(figure: Json | None) -> str:
    if not figure:
        return "-"
    best, median = number(figure["best"]), number(figure["median"])
    return best if best == median else f"{best} ({median})"


def goal_cell(line: Json) -> str:
    if not (goal := line["goal"]):
        return ""
    return (f"{'≤' if goal['at_most'] else '≥'} {goal['bound']:g}{'' if goal['absolute'] else '×'}"
            + {True: ": met", False: ": missed", None: ""}[line["met"]])


def table(part: Json) -> str:
    rows = [["Work", "Unit", *part["contenders"], "Ratio", "Goal"]]
    rows += [[line["work"], line["unit"], *map(cell, line["figures"].values()),
              cell(line["ratio"]), goal_cell(line)] for line in part["lines"]]
    if not any(line["goal"] for line in part["lines"]):
        rows = [row[:-1] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def markdown(report: Json) -> str:
    paragraphs = [f"{report['machine']}. Rounds: {report['rounds']}. Each figure is the best, with "
                  "the median in parentheses.\nA ratio says how many times as good the first "
                  "contender is as the second."]
    if report["quick"]:
        paragraphs.append("This was a quick run: its figures mean nothing.")
    for part in report["parts"]:
        paragraphs += [f"### {part['title']}", table(part)]
        paragraphs += ["Failed: {row}, {contender}: {error}".format(**error)
                       for error in part["errors"]]
    return "\n\n".join(paragraphs)
