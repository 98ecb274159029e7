"""Four mock GPUs, on which TensorFlow's device set-up and placement are real.

No CUDA kernel can run: the first one ends the process with SIGSEGV. So a test starts a subprocess and stops it before
the first step. The plug-in prints "[mock] opens card N" for each card that a process opens. It reads a session's
``pluggable_device_options`` where CUDA devices read ``gpu_options``, and ``MOCK_GPUS`` sets the number of cards.
"""

import fcntl
import hashlib
import importlib.metadata
import importlib.util
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("plugin.cc")


@pytest.fixture(scope="session")
def mock_gpus(request):
    """The environment variables that show a subprocess the mock GPUs."""
    tensorflow = importlib.util.find_spec("tensorflow").submodule_search_locations[0]
    identity = f"{tensorflow} {importlib.metadata.version('tensorflow')} {SOURCE.read_text()}"
    folder = request.config.cache.mkdir("mock_gpus")
    library = folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.so"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # xdist's workers share the folder
        if not library.exists():
            partial = library.with_suffix(".partial")
            build = ["g++", "-std=c++17", "-shared", "-fPIC", f"-I{tensorflow}/include", SOURCE, "-o", partial]
            link = [f"-L{tensorflow}", "-l:libtensorflow_framework.so.2", f"-Wl,-rpath,{tensorflow}"]
            subprocess.run([*build, *link], check=True)
            partial.rename(library)
    return {"TF_PLUGGABLE_DEVICE_LIBRARY_PATH": str(library)}
