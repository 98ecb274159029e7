"""The provider on other systems, simulated in a process of its own."""

import os
import subprocess
import sys

import pytest

ROUND_TRIP = """
import numpy as np
from tfengine.data import batches, write_hdf
from tfengine.data.hdf_writer import HDFWriter

rows = [{"data": np.full((n + 1, 2), n, "float32")} for n in range(5)]
write_hdf(rows, "contiguous.hdf")
with HDFWriter("chunked.hdf", dim=2) as writer:
    for n, row in enumerate(rows):
        writer.add(f"seq-{n}", row["data"])
for path in ("contiguous.hdf", "chunked.hdf"):
    np.testing.assert_equal(*(list(batches(source, seq_ordering="random")) for source in (path, rows)))
"""
NO_LOCKS = "#include <errno.h>\nint flock(int descriptor, int operation) { errno = ENOLCK; return -1; }\n"
WITHOUT_POSIX = """
import multiprocessing.connection, os, signal, subprocess, sys, tempfile
import h5py, numpy.testing

for name in ("SIGUSR1", "SIGKILL", "SIGHUP", "SIGPIPE"):
    delattr(signal, name)
for name in ("fork", "register_at_fork", "pread", "preadv", "sched_getaffinity", "killpg", "getuid"):
    delattr(os, name)
sys.modules.update(fcntl=None, resource=None, pwd=None, termios=None)
platform, sys.platform = sys.platform, "win32"
import tfengine.data
sys.platform = platform
"""
WITHOUT_WORKERS = """
from tfengine.errors import DataError

files = {"files": ["contiguous.hdf", "chunked.hdf"], "get_sub_epoch_dataset": ",".join, "partition_epoch": 2}
assert len(next(batches({"class": "DistributeFilesDataset", **files}))["seq_tag"]) == 5
with np.testing.assert_raises_regex(DataError, "not supported on Windows"):
    list(batches(rows, num_workers=1))
open("text.txt", "w").write("ab\\nc\\n")
text = {"class": "LmDataset", "corpus_file": "text.txt", "orth_vocab": {"class": "Utf8ByteTargets"}}
assert next(batches(text))["data"].tolist() == [[97, 98], [99, 0]]
"""


def run(script, folder, **environment):
    command, environment = [sys.executable, "-c", script], {**os.environ, **environment}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)


@pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD")
def test_hdf_files_on_a_file_system_without_locks(tmp_path):
    library = str(tmp_path / "no_locks.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-o", library, "-"], input=NO_LOCKS, text=True, check=True)
    plain_open_fails = "import h5py\nnp.testing.assert_raises_regex(OSError, 'lock', h5py.File, 'chunked.hdf')"
    done = run(ROUND_TRIP + plain_open_fails, tmp_path, LD_PRELOAD=library)
    assert done.returncode == 0, done.stderr


def test_without_the_names_that_only_posix_has(tmp_path):
    done = run(WITHOUT_POSIX + ROUND_TRIP + WITHOUT_WORKERS, tmp_path)
    assert done.returncode == 0, done.stderr
