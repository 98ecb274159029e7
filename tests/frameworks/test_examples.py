import os
import re
import subprocess
import sys

import pytest

from tests.paths import ROOT

EXAMPLES = ROOT / "examples"
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]


@pytest.mark.parametrize(
    ("launcher", "name"),
    [([], "pytorch_tagger.py"), (TORCHRUN, "pytorch_tagger.py"), ([], "jax_tagger.py")],
    ids=["pytorch", "torchrun", "jax"],
)
def test_example_learns_its_task(launcher, name, tmp_path):
    """Always answering with the commoner class gets about 85 % right."""
    command, environment = [sys.executable, *launcher, EXAMPLES / name], {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("epoch 1:") == 1
    assert float(re.findall(r"dev accuracy (\S+)", done.stdout)[-1]) > 0.98
