"""tools/check_layers.py accepts includes that point down and refuses the rest."""

import subprocess

import pytest
from lab.support import ROOT


def check(root, file, line):
    for name, text in {"src/net/private.h": "", "src/engine/own.h": "", file: f"\n{line}"}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return subprocess.run([ROOT / "tools/check_layers.py", root], capture_output=True, text=True)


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
])
def test_other_headers_are_refused_with_their_place(tmp_path, file, line, complaint):
    done = check(tmp_path, file, line)
    assert done.returncode == 1
    assert done.stderr.startswith(file + complaint)
