"""The verdicts of tools/budget, on which CI and `git bisect run` rely."""

import subprocess
import sys

import pytest

from lab.support import ROOT


def budget(*words):
    return subprocess.run([sys.executable, ROOT / "tools/budget.py", *words], capture_output=True,
                          text=True, timeout=600)


def test_a_count_over_the_budget_fails(tmp_path):
    (tmp_path / "budget").write_text("static-1 5.0\n")
    done = budget("--budget", tmp_path / "budget")
    assert done.returncode == 1, done.stderr
    assert done.stdout.splitlines()[1].endswith("OVER")


def test_a_commit_without_the_scenario_is_skipped(tmp_path):
    (tmp_path / "budget").write_text("of-the-future 100\n")
    done = budget("--budget", tmp_path / "budget")
    assert done.returncode == 125
    assert 'no scenario "of-the-future"' in done.stderr


@pytest.mark.parametrize("text, words, cause", [
    ("static-1 many\n", [], "budget:1: expected a scenario and a number"),
    ("# nothing\n", [], "names no scenario"),
    ("static-1 100\n", ["static-2"], "the budget has no static-2"),
    ("static-1 100\n", ["--against", "no-such-commit"], "cannot read no-such-commit:"),
    ("static-1 100\n", ["--updat3"], "unrecognized arguments"),
])
def test_a_mistake_stops_a_bisection(tmp_path, text, words, cause):
    (tmp_path / "budget").write_text(text)
    done = budget("--budget", tmp_path / "budget", *words)
    assert (done.returncode, done.stdout) == (128, "")
    assert cause in done.stderr
