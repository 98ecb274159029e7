"""Real jobs of several processes, under the real horovodrun and under --nproc."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

BIN = Path(sys.executable).parent


class Ranks:
    def __init__(self, transport):
        self.transport = transport

    def start(self, count, command, *overrides):
        arguments = [command, "config.py", *map(str, overrides)]
        if self.transport == "horovod":
            line = [BIN / "horovodrun", "-np", str(count), BIN / "tfengine", *arguments]
        else:
            line = [BIN / "tfengine", *arguments, "--nproc", str(count)]
        return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def finish(self, job):
        """Run a job, and return its output once no process of it is left."""
        try:
            output = job.communicate(timeout=240)[0]
        finally:
            job.kill()
            psutil.wait_procs(self.processes(), timeout=30)
            left = self.processes()
            for process in left:
                process.kill()
        assert not left
        return output

    def run(self, count, command, *overrides):
        output = self.finish(job := self.start(count, command, *overrides))
        assert job.returncode == 0, output
        return output

    def failure(self, count, command, *overrides):
        output = self.finish(job := self.start(count, command, *overrides))
        assert job.returncode != 0 and 'tfengine/cli/main.py"' not in output, output
        return output

    @staticmethod
    def processes():
        """Return the processes that run in this test's folder."""
        every = psutil.process_iter(["cwd", "cmdline"])  # None for a process that ends meanwhile
        here = [process for process in every if process.info["cwd"] == os.getcwd() and process.pid != os.getpid()]
        return [process for process in here if "config.py" in (process.info["cmdline"] or ())]


@pytest.fixture(params=["tcp", "horovod"])
def ranks(request, project):
    return Ranks(request.param)
