"""Cut the work that libraries do in every test, and that no test looks at. `conftest.py` calls this."""

import contextlib
import gc
import os
import sys
from pathlib import Path


def speed_up_subprocesses():
    folder = str(Path(__file__).with_name("subprocess_site"))
    entries = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", folder)]
    os.environ["PYTHONPATH"] = os.pathsep.join([*entries, folder])


@contextlib.contextmanager
def importing_tests():
    """Wrap the collection, which imports the libraries. Those that the chosen tests do not import are left alone."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # millions of objects, which each full collection would visit
        gc.set_threshold(20_000)
        gc.enable()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # on tiny models, more threads only spin while another worker has the core
