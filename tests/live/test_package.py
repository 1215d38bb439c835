"""The Debian package, built from this checkout and unpacked away from it."""

import configparser
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from lab import VIP, Site, TcpServer, curl, nginx, payload, program
from lab.support import PATIENCE, QUICK_CPPFLAGS, ROOT
from lab.traffic import echoes

SOURCES = ["config", "debian", "docs", "include", "packaging", "src", "tools", "meson.build",
           "meson_options.txt"]
UNIT = "lib/systemd/system/weir.service"
OLD_CPU = ["qemu-x86_64", "-cpu", "Nehalem"]  # the oldest that DPDK takes: no AES-NI, no AVX


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900,
                          **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done


@pytest.fixture(scope="module")
def package():
    # Always in one place, so that ccache helps where it is installed.
    place = Path(program("package"))
    source = place / "weir"
    shutil.rmtree(place, ignore_errors=True)
    source.mkdir(parents=True)
    run("cp", "-a", *SOURCES, source, cwd=ROOT)
    environment = os.environ | {
        "DEB_BUILD_OPTIONS": f"noopt noautodbgsym parallel={len(os.sched_getaffinity(0))}",
        "DEB_CFLAGS_APPEND": "-g0", "DEB_CPPFLAGS_APPEND": QUICK_CPPFLAGS}
    if shutil.which("ccache"):
        environment["CCACHE_DIR"] = run("ccache", "-k", "cache_dir").stdout.strip()
    run("dpkg-buildpackage", "--build=binary", "--no-sign", "--no-pre-clean", cwd=source,
        env=environment)
    shutil.rmtree(source)
    [file] = place.glob("weir_*.deb")
    return file


@pytest.fixture(scope="module")
def root(package, tmp_path_factory):
    directory = tmp_path_factory.mktemp("root")
    run("dpkg-deb", "--extract", package, directory)
    return directory


def service(root):
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(root / UNIT)
    return unit["Service"]


def with_the_units_capabilities(root):
    """The command that runs weir, but for the file."""
    kept = service(root)["CapabilityBoundingSet"].lower().replace("cap_", "+").split()
    return ["setpriv", "--no-new-privs", "--bounding-set=-all," + ",".join(kept),
            root / "usr/bin/weir", "run", "-c"]


def test_it_has_the_programs_version_and_needs_the_drivers_that_dpdk_loads(package, root):
    version = run("dpkg-deb", "--field", package, "Version").stdout.strip()
    assert run(root / "usr/bin/weirctl", "--version").stdout == f"weirctl {version}\n"
    depends = run("dpkg-deb", "--field", package, "Depends").stdout
    for name in ("librte-mempool-ring", "librte-net-af-packet", "librte-eal"):
        [needed] = re.findall(name + r"\d+", depends)
        run("dpkg-query", "--show", needed)


def test_it_runs_the_main_job_with_only_the_units_capabilities(root, lab, tmp_path):
    site, file = Site(lab), payload(200_000)
    nginx(site.server, {"file": file})
    config = tmp_path / "weir.yaml"
    config.write_text(json.dumps({
        "ports": lab.ports, "pools": site.pools, "control": {"socket": str(tmp_path / "socket")},
        "memory": {"hugepages": "off", "flows": 1000},
        "services": {"web": site.service(4, 80, synproxy="always", health="tcp")}}))
    weir = lab.gateway.spawn(*with_the_units_capabilities(root), config)
    weir.wait_for_output("weir: ready")
    assert curl(site.client, VIP[4], "/file") == file
    stats = run(root / "usr/bin/weirctl", "-s", tmp_path / "socket", "--json", "stats")
    assert json.loads(stats.stdout)["flows"]["created"] > 0
    assert weir.stop() == 0, weir.output()


# What systemd makes of the unit: a read-only system, with the unit's directories mounted on it.
AS_THE_UNIT = """
mount -t tmpfs none /run && mount -t tmpfs none /var/lib && mkdir /run/weir /var/lib/weir &&
mount --bind "$1/run" /run/weir && mount --bind "$1/lib" /var/lib/weir &&
mount -o remount,bind,ro / && shift && exec "$@"
"""


@pytest.mark.parametrize("environment", [["STATE_DIRECTORY=/var/lib/weir"], []],
                         ids=["by-systemd", "by-hand"])
def test_with_no_setting_connections_outlive_the_restart_of_an_upgrade(package, root, lab,
                                                                       environment):
    unit, site, config = service(root), Site(lab), lab.directory / "weir.yaml"
    assert unit["StateDirectory"] == unit["RuntimeDirectory"] == "weir"
    assert "try-restart" in run("dpkg-deb", "--info", package, "postinst").stdout
    TcpServer(site.server, 7)
    config.write_text(json.dumps({"ports": lab.ports, "pools": site.pools,
                                  "memory": {"hugepages": "off", "flows": 1000},
                                  "services": {"echo": site.service(4, 7)}}))
    (lab.directory / "lib").mkdir()
    connections = []
    for _ in range(2):
        (lab.directory / "run").mkdir()
        weir = lab.gateway.spawn("unshare", "--mount", "sh", "-c", AS_THE_UNIT, "sh", lab.directory,
                                 "env", *environment, *with_the_units_capabilities(root), config)
        weir.wait_for_output("weir: ready")
        connections += [site.client.connect(VIP[4], 7) for _ in range(10)]
        assert all(echoes(connection, 100) for connection in connections)
        assert weir.stop() == 0, weir.output()
        shutil.rmtree(lab.directory / "run")  # as a reboot does
    assert len(list((lab.directory / "lib").iterdir())) == 1


def test_it_balances_and_checks_cookies_on_the_oldest_cpu_that_dpdk_takes(root):
    """The benchmark fails if packets do not come out as they should."""
    chosen = ["fullnat-1k", "fullnat6-1k", "syn-flood"]
    report = run(*OLD_CPU, root / "usr/bin/weir", "bench", "--quick", *chosen).stdout
    assert all(name in report for name in chosen)


def test_the_examples_are_valid(root):
    for name in ("balancer", "cluster", "gateway"):
        run(root / "usr/bin/weir", "check", "-c", root / f"usr/share/doc/weir/examples/{name}.yaml")
    for name in ("alerts.yml", "grafana.json"):
        assert (root / "usr/share/doc/weir/examples" / name).read_bytes() == (
            ROOT / "config" / name).read_bytes()


@pytest.mark.parametrize("page, phrases", [
    ("man8/weir.8", ["weir replay -c FILE", "--seed N", "A GATEWAY", "THE HOST INTERFACE",
                     "weirctl(8)"]),
    ("man8/weirctl.8", ["weirctl backend drain SERVICE ADDRESS", "--wait [TIMEOUT]", "JSON-RPC"]),
    ("man5/weir.yaml.5", ["memory.hugepages", "tcp-established", "Flows over all workers"]),
])
def test_a_man_page_has_the_commands_and_the_docs(root, page, phrases):
    done = run("man", "--warnings", "--nj", "--nh", "--local-file",
               root / f"usr/share/man/{page}.gz",
               env=os.environ | {"MANWIDTH": "120", "LC_ALL": "C.UTF-8"})
    assert done.stderr == ""
    text = " ".join(done.stdout.split())
    assert [phrase for phrase in phrases if phrase not in text] == []


@pytest.mark.parametrize("line, offers", [
    ("weir ch", ["check"]),
    ("weir run --c", ["--config"]),
    ("weir run -c ", []),
    ("weirctl bac", ["backend"]),
    ("weirctl --j", ["--json"]),
    ("weirctl -s sock --json backend ", ["add", "drain", "enable", "remove", "set", "weight"]),
    ("weirctl help config s", ["save", "show"]),
    ("weirctl backend drain web 10.0.0.1:80 --w", ["--wait"]),
    ("weirctl flows --state established --pro", ["--protocol"]),
])
def test_bash_completes(root, line, offers):
    words = line.split(" ")
    script = ('source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); complete -p "$1" >&2 &&'
              '_weir "$1" && echo "${COMPREPLY[@]}"')
    done = run("bash", "-c", script, root / "usr/share/bash-completion/completions" / words[0],
               *words, env={"PATH": f"{root}/usr/bin:/usr/bin"})
    assert done.stdout.split() == offers


def test_systemd_accepts_the_unit_and_finds_it_hardened(root, tmp_path):
    unit = tmp_path / "weir.service"
    unit.write_text((root / UNIT).read_text().replace("=/usr/bin/", f"={root}/usr/bin/"))
    done = run("systemd-analyze", "verify", unit,
               env=os.environ | {"MANPATH": str(root / "usr/share/man")})
    assert "weir.service" not in done.stdout + done.stderr
    run("systemd-analyze", "security", "--offline=true", "--threshold=35", unit)


def test_systemd_is_told_of_the_start_each_reload_and_the_stop(lab, monkeypatch):
    site = Site(lab)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        def told():
            return dict(line.split("=", 1) for line in manager.recv(4096).decode().splitlines())

        manager.bind(str(lab.directory / "notify"))
        manager.settimeout(PATIENCE)
        with monkeypatch.context() as patch:
            patch.setenv("NOTIFY_SOCKET", manager.getsockname())
            weir = site.weir()
        assert told() == {"READY": "1", "STATUS": "Running"}
        good = weir.file.read_text()
        weir.file.write_text("ports: [")
        assert weir.attempt("reload").returncode == 1
        assert told().keys() == {"RELOADING", "MONOTONIC_USEC"}
        assert told() == {"READY": "1", "STATUS": "Running; the last reload was refused"}
        weir.file.write_text(good)
        weir.process.popen.send_signal(signal.SIGHUP)
        assert told()["RELOADING"] == "1"
        assert told() == {"READY": "1", "STATUS": "Running"}
        weir.stop()
        assert told() == {"STOPPING": "1"}
