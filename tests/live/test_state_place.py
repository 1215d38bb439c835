"""Where the state file lies, and that no two instances share one."""

import json
import signal
from pathlib import Path

from lab import VIP, Site, TcpServer, program
from lab.disk import fill, small_disk
from lab.support import run_program, worker_cpus
from lab.traffic import echoes


class Instance:
    """One of several in a lab. Its mark is a timeout that a command sets."""

    def __init__(self, machine, name, socket=None, tap=None, **control):
        self.machine, self.file = machine, machine.directory / f"{name}.yaml"
        self.socket = machine.directory / f"{socket or name}.sock"
        self.config = {"workers": worker_cpus(1), "memory": {"hugepages": "off", "flows": 1000},
                       "control": {"socket": str(self.socket)} | control,
                       "ports": {"wan": {"device": f"tap:{tap or name}",
                                         "addresses": ["192.0.2.1/24"]}}}

    def start(self):
        self.file.write_text(json.dumps(self.config))
        self.process = self.machine.spawn(program("weir"), "run", "-c", self.file)
        self.process.wait_for_output("weir: ready")
        return self

    def refusal(self):
        self.file.write_text(json.dumps(self.config))
        done = self.machine.attempt(program("weir"), "run", "-c", self.file)
        assert done.returncode == 1
        return done.stderr.decode()

    def ctl(self, *words):
        done = run_program("weirctl", "-s", self.socket, "--json", *words)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def leave_mark(self, seconds):
        self.ctl("timeouts", "set", "udp", f"{seconds}s")
        assert self.process.stop() == 0

    def has_mark(self, seconds):
        """Whether it found that in the state file, to resume it or to drop it."""
        return f"had changed: timeouts.udp: default -> {seconds}s" in self.process.output()


def state_files(directory):
    return [file.name for file in directory.glob("*.state*")]


def test_instances_in_one_directory_and_in_other_namespaces_keep_their_own(lab):
    elsewhere = Instance(lab.gateway, "one")
    elsewhere.machine = lab.switch
    instances = dict(enumerate([Instance(lab.gateway, "one"), Instance(lab.gateway, "two"),
                                elsewhere], 11))
    for mark, instance in instances.items():
        instance.start().leave_mark(mark)
    for mark, instance in instances.items():
        assert list(filter(instance.start().has_mark, instances)) == [mark]
        assert instance.process.stop() == 0


def test_the_state_follows_a_change_of_file_socket_device_or_setting(lab):
    Instance(lab.gateway, "one").start().leave_mark(11)
    named = {"state-file": str(lab.directory / "named")}
    steps = [Instance(lab.gateway, "two", socket="one", tap="one"),
             Instance(lab.gateway, "two", tap="one"), Instance(lab.gateway, "two"),
             Instance(lab.gateway, "two", **named)]
    for mark, instance in enumerate(steps, 11):
        assert instance.start().has_mark(mark)
        instance.leave_mark(mark + 1)
    assert state_files(lab.gateway.directory) == []


def test_a_named_file_is_refused_to_a_second_instance_while_the_first_runs_and_after(lab):
    named = {"state-file": str(lab.directory / "named")}
    one, two = (Instance(lab.gateway, name, **named) for name in ("one", "two"))
    one.start()
    assert "another weir is using the state file" in two.refusal()
    one.leave_mark(11)
    assert "give each its own control.state-file" in two.refusal()
    assert one.start().has_mark(11)


def test_off_writes_nothing_and_forgets_what_was_written(lab):
    Instance(lab.gateway, "one").start().leave_mark(11)
    off = Instance(lab.gateway, "one", **{"state-file": False}).start()
    shown = off.ctl("config", "show")
    assert not off.has_mark(11) and shown["state_file"] is None
    assert "state-file: off" in shown["text"].replace('"', "").replace("'", "")
    off.leave_mark(12)
    assert state_files(lab.gateway.directory) == []


def test_a_save_that_a_crash_cut_short_leaves_nothing_for_good(lab):
    one = Instance(lab.gateway, "one").start()
    path = Path(one.ctl("config", "show")["state_file"])
    one.process.stop(signal.SIGKILL)
    Path(f"{path}.weir-new").write_text("half")
    one.start().leave_mark(11)
    assert state_files(path.parent) == [path.name]


def test_with_a_full_disk_the_state_goes_beside_the_socket(lab, monkeypatch):
    site = Site(lab)
    TcpServer(site.server, 7)
    monkeypatch.setenv("STATE_DIRECTORY", str(lab.directory / "state"))
    weir = site.weir(echo=site.service(4, 7))
    assert Path(weir.ctl("config", "show")["state_file"]).parent == lab.directory / "state"
    connection = site.client.connect(VIP[4], 7)
    assert echoes(connection)
    with small_disk(lab.gateway, weir, lab.directory / "state") as disk:
        fill(disk / "filler")
        weir.stop()
    assert "No space left on device; the state is in" in weir.log()
    lab.weir(weir.config)
    assert echoes(connection) and state_files(lab.gateway.directory) == []
