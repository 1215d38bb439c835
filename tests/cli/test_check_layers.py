"""tools/check_layers.py accepts includes and calls that point down, and refuses the rest."""

import json
import subprocess

import pytest
from lab.support import ROOT


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def run(*arguments):
    return subprocess.run([ROOT / "tools/check_layers.py", *arguments], capture_output=True,
                          text=True)


def check(root, file, line):
    headers = ["net/private.h", "engine/own.h", "config/yaml/low.h", "config/check/high.h"]
    write(root, {f"src/{header}": "" for header in headers} | {file: f"\n{line}"})
    return run(root)


def check_calls(root, calls):
    """Builds each file with a function that calls the one of another file, with no include."""
    names = {file: f"function{number}" for number, file in enumerate(calls)}
    write(root, {file: f"void {names[callee]}(void); void {names[file]}(void) "
                       f"{{ {names[callee]}(); }}" for file, callee in calls.items()})
    entries = [{"directory": str(root / "build"), "file": f"../{file}", "output": f"{name}.o"}
               for file, name in names.items()]
    write(root, {"build/compile_commands.json": json.dumps(entries)})
    for entry in entries:
        subprocess.run(["cc", "-c", entry["file"], "-o", entry["output"]], cwd=root / "build",
                       check=True)
    return run(root, root / "build")


@pytest.mark.parametrize("header", ['"weir/net/a.h"', '"weir/engine/a.h"', '"own.h"',
                                    '"engine/own.h"', "<stdio.h>"])
def test_own_and_lower_headers_pass(tmp_path, header):
    done = check(tmp_path, "src/engine/a.c", f"#include {header}")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("file, line, complaint", [
    ("src/net/a.c", '#include "weir/engine/a.h"', ":2: net may not include weir/engine/a.h"),
    ("src/net/a.c", " # include <weir/io/a.h>", ":2: net may not include weir/io/a.h"),
    ("include/weir/io/a.h", '#include "weir/control/a.h"', ":2: io may not include"),
    ("src/policy/a.c", '#include "weir/flow/a.h"', ":2: policy may not include"),
    ("src/engine/a.c", '#include "net/private.h"', ":2: net/private.h is neither"),
    ("src/engine/a.c", '#include "../net/private.h"', ":2: ../net/private.h is neither"),
    ("src/engine/a.c", '#include "weir/net/../io/a.h"', ":2: weir/net/../io/a.h is neither"),
    ("tools/weirctl/a.c", '#include "private.h"', ":2: private.h is neither"),
    ("src/extra/a.c", "", ": extra is not a layer"),
    ("src/config/extra/a.c", "", ": extra is not a folder"),
    ("src/config/types/a.c", '#include "config/check/high.h"',
     ":2: config/check/high.h may not be included: config/check is not below config/types"),
    ("src/config/types/a.c", '#include "../check/high.h"', ":2: ../check/high.h may not be"),
])
def test_other_headers_are_refused_with_their_place(tmp_path, file, line, complaint):
    done = check(tmp_path, file, line)
    assert done.returncode == 1
    assert done.stderr.startswith(file + complaint)


def test_a_lower_folder_may_be_included(tmp_path):
    done = check(tmp_path, "src/config/types/a.c", '#include "config/yaml/low.h"')
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("low, high, cause", [
    ("src/net/a.c", "src/cluster/b.c", "cluster is not below net"),
    ("src/config/yaml/a.c", "src/config/check/b.c", "config/check is not below config/yaml"),
    ("src/config/compile/a.c", "src/config/b.c", "config/. is not below config/compile"),
])
def test_calls_may_only_go_down(tmp_path, low, high, cause):
    done = check_calls(tmp_path, {low: low, high: low})
    assert (done.returncode, done.stderr) == (0, "")
    done = check_calls(tmp_path, {low: high, high: high})
    assert done.returncode == 1
    assert done.stderr == f"{low}: function1 of {high} may not be used: {cause}\n"


@pytest.mark.parametrize("size, refused", [(8, False), (9, True)])
def test_at_most_eight_files_call_each_other(tmp_path, size, refused):
    files = [f"src/net/{number}.c" for number in range(size)]
    circle = dict(zip(files, files[1:] + files[:1]))
    done = check_calls(tmp_path, circle | {"src/net/outside.c": files[0]})
    complaint = f"{size} files call each other, and at most 8 may: {' '.join(files)}\n"
    assert (done.returncode, done.stderr) == ((1, complaint) if refused else (0, ""))
