"""What all of weir's subcommands share: help, version and bad usage."""

import re
from functools import partial

import pytest

from lab.support import run_program

weir = partial(run_program, "weir")


def test_every_command_in_the_help_has_its_own():
    names = re.findall(r"^  (\w+) ", weir("--help").stdout, re.MULTILINE)
    assert {"run", "check", "replay", "bench"} <= set(names)
    for name in names:
        done = weir(name, "--help")
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout.startswith(f"Usage: weir {name}")


def test_the_version_names_dpdks_too():
    assert re.fullmatch(r"weir \d+\.\d+\.\d+ \(DPDK [\d.]+\)\n", weir("--version").stdout)


@pytest.mark.parametrize("words, cause", [
    ([], "Usage: weir COMMAND"),
    (["chek\x1b[2J"], 'unknown command "chek?[2J"'),
    (["check"], "--config FILE is missing"),
    (["check", "-c"], 'lacks its value at "-c"'),
    (["check", "--config="], "lacks its value"),
    (["check", "-c", "file", "more"], 'unexpected argument "more"'),
    (["check", "-x"], "unknown option -x"),
    (["check", "--colour"], "unknown option --colour"),
])
def test_bad_usage_exits_with_2_and_says_why(words, cause):
    done = weir(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
