"""The README's configuration is valid."""

import re
import subprocess

from lab import program
from lab.support import ROOT


def test_the_first_configuration_passes_check(tmp_path):
    [text] = re.findall(r"```yaml\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "weir.yaml").write_text(text)
    done = subprocess.run([program("weir"), "check", "-c", tmp_path / "weir.yaml"],
                          capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
