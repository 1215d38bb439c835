"""Checks that run a program: what it is told, what it may do, and that nothing of it is left."""

import json
import os
import pwd
import re
import signal
from pathlib import Path

from lab import Site, wait_for
from lab.support import ROOT, weir_command
from test_health_kinds import QUICK, expect, run_checks

NOBODY = pwd.getpwnam("nobody")


def exec_of(*command, **settings):
    return {"type": "exec", "command": list(command), **settings}


def status(pid):
    return dict(re.findall(r"(\w+):\s*(.*)", Path(f"/proc/{pid}/status").read_text()))


def sleepers(site):
    """The lab's processes that run `sleep`, by their argument."""
    found = {}
    for pid in map(int, site.lab.switch.run("ip", "netns", "pids", site.lab.gateway.netns).split()):
        try:
            words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        except OSError:
            continue
        if words[0] == "sleep":
            found.setdefault(words[1], []).append(pid)
    return found


def is_gone(pid):
    return not Path(f"/proc/{pid}").exists()


def test_the_exit_status_decides_and_no_shell_reads_the_words(lab):
    site = Site(lab)
    tell = 'echo "$WEIR_SERVICE $WEIR_ADDRESS $WEIR_PORT $0 $1"; echo more; exit 3'
    weir = run_checks(site, [
        (81, exec_of("sh", "-c", tell, "$(WEIR_ADDRESS):$(WEIR_PORT)", "$(id);*"),
         "exit status 3: s1 10.0.0.11 81 10.0.0.11:81 $(id);*"),
        (80, exec_of("/bin/true"), "up"),
        (80, exec_of("false") | {"exit-status": ["1-2"]}, "up"),
        (80, exec_of("sh", "-c", "kill -9 $$"), "killed by signal 9"),
        (80, exec_of("sh", "-c", r"printf 'a\033[2J\377b' >&2; false"), "exit status 1: a?[2J?b"),
        (80, exec_of("sh", "-c", "id -un; false", user="daemon"), "exit status 1: daemon"),
        (80, exec_of("sh", "-c", "kill -9 $PPID 2>&- || exit 4"), "exit status 4"),
        (80, exec_of("yes", timeout="300ms"), "no exit within 300 ms"),
        (80, exec_of("/nowhere"), "cannot run /nowhere: No such file or directory"),
        (80, exec_of("true", user="no-one"), "cannot run as no-one: there is no such user")])

    def add(name, check):
        return weir.attempt("service", "add", name,
                            json.dumps(site.service(4, 100, health=QUICK | check)))
    for check in (exec_of("/bin/true", "x"), exec_of("/bin/true", user="daemon")):
        assert "only the configuration file can name" in add("new", check).stderr
    own = {"health": exec_of("/bin/id")}
    other = lab.directory / "other.yaml"
    other.write_text(weir.file.read_text().replace("/bin/true", "/bin/id"))
    for words in (["backend", "set", "s2", json.dumps(own | {"address": "10.0.0.11:80"})],
                  ["backend", "set", "s2", json.dumps(own | {"dns": "app.invalid:80"})],
                  ["apply", other]):
        assert "only the configuration file can name" in weir.attempt(*words).stderr
    assert add("new", exec_of("/bin/true")).returncode == 0
    other.replace(weir.file)
    weir.text("apply", weir.file)

    def passes():
        return weir.service("s2")["backends"][0]["check"]["passes"]
    pid = weir.process.popen.pid
    [runner] = lab.gateway.run("pgrep", "-P", pid).split()
    os.kill(int(runner), signal.SIGKILL)
    before = passes()
    wait_for(lambda: passes() > before + 2, "a new runner")


def test_under_the_unit_a_program_has_nothing_of_weirs_and_leaves_nothing(lab, monkeypatch):
    site = Site(lab)
    unit = (ROOT / "packaging/weir.service.in").read_text()
    kept = re.search(r"^CapabilityBoundingSet=(.*)", unit, re.M)[1].lower().replace("cap_", "+")
    escape = "setsid sh -c 'sleep {0} & sleep {0}' & sleep {0}"
    checks = {"held": exec_of("sleep", "1001", timeout="1h"),
              "late": exec_of("sh", "-c", escape.format(1002), timeout="2s", interval="1h"),
              "done": exec_of("sh", "-c", "setsid sleep 1003 & true", interval="1h"),
              "orphan": exec_of("sh", "-c", escape.format(1004), timeout="1h")}
    monkeypatch.setenv("SECRET", "weir's own")
    command = ["setpriv", "--no-new-privs", "--bounding-set=-all," + kept.replace(" ", ","),
               *weir_command()]
    monkeypatch.setattr("lab.daemon.weir_command", lambda: command)
    weir = site.weir(**{name: site.service(4, port, health=QUICK | check)
                        for port, (name, check) in enumerate(checks.items(), 1)})

    [held] = wait_for(lambda: sleepers(site).get("1001"), "the program")
    facts, process = status(held), Path(f"/proc/{held}")
    assert set(facts["Uid"].split()) == {str(NOBODY.pw_uid)}
    assert set((facts["Gid"] + " " + facts["Groups"]).split()) == {str(NOBODY.pw_gid)}
    assert not any(int(facts[key], 16) for key in ("CapPrm", "CapEff", "CapAmb", "SigBlk"))
    assert not int(facts["SigIgn"], 16) & (1 << 31) - 1  # the next two are the C library's own
    assert sorted(re.sub(r":.*", "", os.readlink(each)) for each in process.glob("fd/*")) == [
        "/dev/null", "pipe", "pipe"]
    assert sorted(re.findall(r"(\w+)=", (process / "environ").read_text())) == [
        "PATH", "WEIR_ADDRESS", "WEIR_PORT", "WEIR_SERVICE"]
    assert int(status(facts["PPid"])["VmSize"].split()[0]) < 200_000  # not a copy of weir's memory

    wait_for(lambda: weir.service("late")["backends"][0]["check"]["failures"], "the time limit")
    wait_for(lambda: weir.service("done")["backends"][0]["check"]["passes"], "the pass")
    wait_for(lambda: {name: len(pids) for name, pids in sleepers(site).items()}
             == {"1001": 1, "1004": 3}, "only the checks that still run")
    weir.text("service", "remove", "held")
    wait_for(lambda: is_gone(held), "the program of a removed service to end")
    weir.end(signal.SIGKILL)
    wait_for(lambda: not sleepers(site), "the programs of a crashed weir to end")


def test_programs_are_bounded_and_hold_up_no_other_check(lab):
    site = Site(lab)
    many = site.service(4, 80, health=exec_of("sleep", "1005", timeout="1h")) | {
        "backends": [f"10.0.0.11:{port}" for port in range(1, 101)]}
    weir = site.weir(many=many, ping=site.service(4, 81, health=QUICK | {"type": "ping"}))
    wait_for(lambda: len(sleepers(site).get("1005", [])) >= 64, "the first programs")
    before = weir.service("ping")["backends"][0]["check"]["passes"]
    wait_for(lambda: weir.service("ping")["backends"][0]["check"]["passes"] > before + 1, "pings")
    assert len(sleepers(site)["1005"]) == 64
    many["health"] = QUICK | exec_of("true", interval="1h")
    weir.reload(weir.config)
    expect(weir, {"many": ["up"] * 100, "ping": ["up"]})
    assert not sleepers(site)
