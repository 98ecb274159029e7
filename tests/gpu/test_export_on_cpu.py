import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("name", ["savedmodel", "onnx", "safetensors"])
def test_export_opens_no_card_though_the_config_asks_for_one(project, mock_gpus, name):
    project.configure('device, allow_random_model_init = "gpu", True')
    command = [sys.executable, "-m", "tfengine", "export", "config.py", "--format", name]
    done = subprocess.run(command, env=os.environ | mock_gpus, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "equal to the engine" in done.stdout and "opens card" not in done.stdout


def test_export_refuses_another_device(project):
    assert "export runs on the CPU" in project.error("export", "++device", "gpu")
