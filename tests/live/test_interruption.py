"""However a run of the tests ends, it leaves no process, namespace or shared memory behind."""

import os
import select
import shutil
import signal
import sys
from pathlib import Path

import pytest

from lab import Process, wait_for
from lab.support import PATIENCE, ROOT

# What a run has when it is interrupted. QEMU is in its own session, as a guest is, but never boots.
STUCK = """
import os, pathlib, subprocess, time

def test_stuck(lab):
    name = os.environ["STUCK_NAME"]
    pathlib.Path("/dev/shm", name).touch()
    with open(pathlib.Path(__file__).with_name("pipe"), "w") as pipe:
        qemu = lab.switch.command("qemu-system-x86_64", "-S", "-nodefaults", "-display", "none")
        started = [subprocess.Popen(command, stdout=pipe, start_new_session=True)
                   for command in (qemu, ["sleep", "600"])]
        time.sleep(0.2)
        assert [each.poll() for each in started] == [None, None]
        os.write(pipe.fileno(), bytes(lab.directory))
        time.sleep(600)
"""
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
TOOLS_TEST = [str(ROOT / "tools/test"), "pytest", "shell", "--"]


@pytest.mark.parametrize("command, how", [
    pytest.param(PYTEST, signal.SIGTERM, id="pytest-term"),
    pytest.param([*PYTEST, "-n", "1"], signal.SIGKILL, id="pytest-kill"),
    pytest.param(TOOLS_TEST, signal.SIGINT, id="tools-int"),
    pytest.param(TOOLS_TEST, signal.SIGKILL, id="tools-kill"),
])
def test_an_interrupted_run_leaves_nothing(command, how, tmp_path, monkeypatch):
    def readable():
        return select.select([pipe], [], [], 0)[0]

    for name in ("WEIR_ENCLOSED", "PYTEST_XDIST_WORKER"):
        monkeypatch.delenv(name, raising=False)
    # tools/test builds first, which here is a build of nothing.
    (tmp_path / "build.ninja").touch()
    monkeypatch.setenv("WEIR_BUILD", str(tmp_path))
    monkeypatch.delenv("SUDO_UID", raising=False)
    monkeypatch.setenv("STUCK_NAME", memory := f"stuck-{os.urandom(8).hex()}")
    (tmp_path / "test_stuck.py").write_text(STUCK)
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    os.mkfifo(tmp_path / "pipe")
    pipe = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    run = Process([*command, str(tmp_path / "test_stuck.py")], tmp_path)
    try:
        wait_for(lambda: readable() or run.popen.poll() is not None, "the run", 3 * PATIENCE)
        directory = Path(os.read(pipe, 4096).decode())
        assert directory.name.startswith("weir-"), run.output()
        assert run.stop(how) != 0
        wait_for(readable, "every process that has the pipe open to end")
        assert os.read(pipe, 4096) == b""
    finally:
        run.stop()
        os.close(pipe)
    assert not list(Path("/run/netns").glob(f"{directory.name}*"))
    assert not Path("/dev/shm", memory).exists()
    assert "=== shell" not in run.output()
