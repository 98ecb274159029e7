import re
import subprocess
import sys

import pytest

from tests.paths import ROOT

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("name", ["pytorch_tagger.py", "jax_tagger.py"])
def test_example_learns_its_task(name, tmp_path):
    """Always answering with the commoner class gets about 85 % right."""
    done = subprocess.run([sys.executable, EXAMPLES / name], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert float(re.findall(r"dev accuracy (\S+)", done.stdout)[-1]) > 0.98
