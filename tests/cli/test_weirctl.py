"""weirctl's command line, which needs no daemon."""

import re
import subprocess
from functools import partial

import pytest

from lab.support import ROOT, program, run_program

weirctl = partial(run_program, "weirctl")


def test_no_daemon_is_status_2_and_names_the_socket(tmp_path):
    done = weirctl("-s", tmp_path / "none.sock", "stats")
    assert (done.returncode, done.stdout) == (2, "")
    assert f"cannot reach weir at {tmp_path}/none.sock" in done.stderr


@pytest.mark.parametrize("words, cause", [
    ("", "a command is needed"),
    ("stat", "`stat` is not a whole command"),
    ("backend", "`backend` is not a whole command"),
    ("backend delete web 10.0.0.1", "there is no command `backend delete`"),
    ("backend add web", "ADDRESS is missing"),
    ("backend set web", "ADDRESS... is missing"),
    ("apply a.yaml b.yaml", "`b.yaml` is one argument too many"),
    ("services --dry-run", "there is no option `--dry-run`"),
    ("backend weight web 10.0.0.1 -1", "from 0 to 65535, not `-1`"),
    ("backend weight web 10.0.0.1 65536", "from 0 to 65535, not `65536`"),
    ("backend add web 10.0.0.1 --backup=no", "--backup takes no value"),
    ("stats now", "`now` is one argument too many"),
    ("flows --limit", "--limit needs a value"),
    ("flows --limit 99999999999999999999", "must be a whole number"),
    ("flows --service a --service b", "--service is given twice"),
    ("flows flush --servce web", "there is no option `--servce`"),
    ("flows flush web", "`web` is one argument too many"),
    ("flows --cursor 1", "there is no option `--cursor`"),
    ("stats -s", "-s needs the socket's path"),
])
def test_bad_usage_is_status_2_with_its_cause(tmp_path, words, cause):
    done = weirctl("-s", tmp_path / "none.sock", *words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "usage: weirctl" in done.stderr


def test_arguments_cannot_steer_the_terminal(tmp_path):
    assert "`?[2J`" in weirctl("-s", tmp_path / "none.sock", "\x1b[2J").stderr


def test_every_command_has_help_and_is_in_the_manual():
    names = re.findall(r"^  ([a-z]+(?: [a-z]+)?) ", weirctl("--help").stdout, re.MULTILINE)
    manual = (ROOT / "docs/control.md").read_text()
    assert {"stats", "flows flush", "backend drain"} <= set(names)
    for name in names:
        done = weirctl("help", *name.split())
        assert done.returncode == 0 and done.stdout.startswith(f"usage: weirctl {name}")
        assert f"`{name}" in manual
        for option in re.findall(r"^  (--[\w-]+)", done.stdout, re.MULTILINE):
            assert re.search(rf"[` ]{option}[` ]", manual), option


def test_it_runs_without_dpdk():
    libraries = subprocess.check_output(["ldd", program("weirctl")], text=True)
    assert "libjansson" in libraries and "librte" not in libraries
