"""Build Horovod's last release for the installed TensorFlow, which that release predates."""

import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zlib
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfengine.errors import UserError
from tfengine.files import atomic_path, cache_folder

VERSION = "0.28.1"
SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"
_FIXES = (
    # The bridge to XLA, which is optional, is the one file that current TensorFlow cannot compile.
    ("tensorflow/CMakeLists.txt", r".*xla_mpi_ops\.cc.*", ""),
    # One of Gloo's contexts forgets the chosen interface and goes by the host's name, which often means loopback.
    ("common/gloo/gloo_context.cc", r"(?s)(::InitializeForProcessSet.*?\.iface = )", r"\1global_context."),
)
_PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")


@dataclass(frozen=True)
class BuildOptions:
    mpi: bool = False
    nccl: bool = False

    def check_tools(self) -> None:
        """Name all that is missing, before minutes go into a build."""
        tools = {"a C++ compiler": os.environ.get("CXX", "c++"), "CMake": "cmake", "make": "make"}
        tools |= {"MPI": "mpicxx"} if self.mpi else {}
        tools |= {"the CUDA toolkit": "nvcc"} if self.nccl else {}
        missing = [f"{name} ({command})" for name, command in tools.items() if not shutil.which(command.split()[0])]
        if missing:
            raise UserError(
                f"building Horovod needs {' and '.join(missing)} on the PATH. On Debian and Ubuntu: "
                f"apt-get install g++ cmake make{' libopenmpi-dev' * self.mpi}. "
                "`tfengine train --nproc N` needs no build."
            )

    def environment(self) -> dict[str, str]:
        switches = ["WITH_TENSORFLOW", "WITH_GLOO", "WITHOUT_PYTORCH", "WITHOUT_MXNET"]
        settings = {f"HOROVOD_{name}": "1" for name in [*switches, "WITH_MPI" if self.mpi else "WITHOUT_MPI"]}
        settings |= {"HOROVOD_GPU_OPERATIONS": "NCCL"} if self.nccl else {}
        return settings | {
            "MAKEFLAGS": os.environ.get("MAKEFLAGS", f"-j{min(os.cpu_count() or 1, 8)}"),
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 rejects the older minimums in the release
            "CXXFLAGS": f"{os.environ.get('CXXFLAGS', '')} -include cstdint",  # gcc 13 no longer implies it
        }

    def cache(self) -> Path:
        """A wheel fits one TensorFlow build, one Python, one set of options and one set of fixes."""
        release = f"horovod-{VERSION}-{zlib.crc32(repr(_FIXES).encode()):08x}"
        packages = importlib.metadata.packages_distributions().get("tensorflow") or ["tensorflow"]
        builds = sorted({f"{name}-{importlib.metadata.version(name)}" for name in packages})
        name = "-".join([*builds, sysconfig.get_config_var("SOABI"), *["mpi"] * self.mpi, *["nccl"] * self.nccl])
        return cache_folder() / release / name


def cached_wheel(options: BuildOptions) -> Path | None:
    return next(options.cache().glob("horovod-*.whl"), None)


def build_wheel(options: BuildOptions, on_progress: Callable[[float], None]) -> Path:
    _run("install the build tools", [*_PIP, "install", "setuptools>=70", "packaging"])
    with tempfile.TemporaryDirectory(prefix="horovod-") as folder:
        source = unpack_and_fix(_download(Path(folder)), Path(folder))

        def on_line(line: str) -> None:
            if match := re.search(r"\[ *(\d+)%\]", line):
                on_progress(int(match[1]) / 100)

        command = [*_PIP, "wheel", "--verbose", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, str(source)]
        _run("build Horovod", command, options.environment(), on_line)
        built = next(Path(folder).glob("horovod-*.whl"))
        with atomic_path(options.cache() / built.name) as scratch:
            shutil.copyfile(built, scratch)
    return options.cache() / built.name


def install(wheel: Path) -> None:
    _run("install Horovod", [*_PIP, "install", "--force-reinstall", "--no-deps", str(wheel)])
    _run("install what Horovod needs", [*_PIP, "install", str(wheel)])


def prove() -> None:
    """Run an all-reduce between two ranks."""
    launcher = [sys.executable, "-m", "horovod.runner.launch", "--gloo", "-np", "2", "-H", "localhost:2"]
    _run("run Horovod", [*launcher, sys.executable, "-m", "tfengine.distributed.self_test"])


def _download(folder: Path) -> Path:
    # pip knows the user's index. Given the hash, it checks the archive before it runs any of its code.
    requirements = folder / "requirements.txt"
    requirements.write_text(f"horovod=={VERSION} --hash=sha256:{SHA256}\n")
    options = ["--no-deps", "--no-build-isolation", "--no-binary", "horovod", "--require-hashes"]
    _run("download Horovod", [*_PIP, "download", *options, "--dest", str(folder), "--requirement", str(requirements)])
    return folder / f"horovod-{VERSION}.tar.gz"


def unpack_and_fix(archive: Path, folder: Path) -> Path:
    if (found := hashlib.sha256(archive.read_bytes()).hexdigest()) != SHA256:
        raise UserError(f"{archive.name} has the SHA-256 {found}, not that of the release. Check pip's package index.")
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)
    source = folder / f"horovod-{VERSION}"
    for name, pattern, replacement in _FIXES:
        path = source / "horovod" / name
        path.write_text(re.sub(pattern, replacement, path.read_text(), count=1))
    return source


def _run(
    purpose: str,
    command: Sequence[str],
    settings: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] | None = None,
) -> None:
    last_lines: deque[str] = deque(maxlen=2000)
    environment = {**os.environ, **(settings or {})}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():
            last_lines.append(line)
            if on_line:
                on_line(line)
    if process.returncode:
        with tempfile.NamedTemporaryFile("w", prefix="horovod-", suffix=".log", delete=False) as log:
            log.writelines(last_lines)
        cause = next(
            (line for line in last_lines if re.search(r"\berror\b", line, re.I)), "".join(list(last_lines)[-1:])
        )
        raise UserError(f"could not {purpose}: {cause.strip()[:300]}\n  The output is in {log.name}.")
