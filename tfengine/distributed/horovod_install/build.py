"""Build Horovod's last release for the installed TensorFlow, which that release predates, and install it."""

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
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfengine.backend.op_library import find_compiler
from tfengine.distributed.horovod_install.cuda import CudaToolkit
from tfengine.distributed.horovod_install.patches import apply_patches, fingerprint
from tfengine.errors import UserError
from tfengine.files import atomic_path, cache_folder

VERSION = "0.28.1"
SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"
_PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
# The self-test's two ranks have to start on one core too, and for root in a container.
_LENIENT_MPI = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


@dataclass(frozen=True)
class BuildOptions:
    """Which variant of Horovod to build."""

    mpi: bool = False
    cuda: CudaToolkit | None = None
    """The CUDA toolkit, for a build with NCCL."""

    def check_tools(self) -> None:
        """Raise an error that names all missing build tools, before the build takes minutes."""
        tools = {"CMake": "cmake", "make": "make"}
        if self.mpi:
            tools |= {"MPI's compiler": "mpicxx", "MPI's launcher": "mpirun"}
        missing = [f"{name} ({command})" for name, command in tools.items() if not shutil.which(command)]
        try:
            find_compiler()
        except UserError:
            missing.insert(0, f"a C++ compiler ({os.environ.get('CXX', 'c++')})")
        if missing:
            for_mpi = " libopenmpi-dev openmpi-bin" if self.mpi else ""
            raise UserError(
                f"building Horovod needs {' and '.join(missing)} on the PATH. On Debian and Ubuntu: "
                f"apt-get install g++ cmake make{for_mpi}. `tfengine train --nproc N` needs no build."
            )

    def environment(self) -> dict[str, str]:
        """Return the environment variables that decide what is built."""
        switches = ["WITH_TENSORFLOW", "WITH_GLOO", "WITHOUT_PYTORCH", "WITHOUT_MXNET", "WITHOUT_NVTX"]
        switches.append("WITH_MPI" if self.mpi else "WITHOUT_MPI")
        settings = {name: os.environ[name] for name in os.environ if name.startswith(("HOROVOD_BUILD", "HOROVOD_GPU"))}
        settings |= {f"HOROVOD_{name}": "1" for name in switches}
        return settings | (self.cuda.environment() if self.cuda else {})

    def cache(self) -> Path:
        """Return the cache folder for this wheel. It depends on TensorFlow, Python, the libraries and the patches."""
        packages = importlib.metadata.packages_distributions().get("tensorflow") or ["tensorflow"]
        parts = [*sorted({f"{name}-{importlib.metadata.version(name)}" for name in packages})]
        parts.append(sysconfig.get_config_var("SOABI"))
        settings = self.environment()
        if self.mpi:
            parts.append("mpi")
            settings["mpicxx"] = os.path.realpath(shutil.which("mpicxx") or "")
        if self.cuda:
            parts.append("nccl")
        parts.append(hashlib.sha256(repr(sorted(settings.items())).encode()).hexdigest()[:8])
        return cache_folder() / f"horovod-{VERSION}-{fingerprint()}" / "-".join(parts)


def cached_wheel(options: BuildOptions) -> Path | None:
    return next(options.cache().glob("horovod-*.whl"), None)


def build_wheel(options: BuildOptions, on_progress: Callable[[float], None]) -> Path:
    """Download, patch and build Horovod, and return the wheel in the cache."""
    _run("install the build tools", [*_PIP, "install", "setuptools>=70", "packaging"])
    with tempfile.TemporaryDirectory(prefix="horovod-") as folder:
        source = unpack_and_fix(_download(Path(folder)), Path(folder))

        def on_line(line: str) -> None:
            if match := re.search(r"\[ *(\d+)%\]", line):
                on_progress(int(match[1]) / 100)

        settings = options.environment() | {
            "MAKEFLAGS": os.environ.get("MAKEFLAGS", f"-j{min(os.cpu_count() or 1, 8)}"),
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 rejects the older minimums in the release
            "CXXFLAGS": f"{os.environ.get('CXXFLAGS', '')} -include cstdint",  # gcc 13 no longer implies it
            "CCACHE_BASEDIR": folder,  # Horovod uses ccache if there is one, and the folder's name is new each time
        }
        command = [*_PIP, "wheel", "--verbose", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, str(source)]
        _run("build Horovod", command, settings, on_line)
        built = next(Path(folder).glob("horovod-*.whl"))
        with atomic_path(options.cache() / built.name) as scratch:
            shutil.copyfile(built, scratch)
    return options.cache() / built.name


def run_self_test(wheel: Path, options: BuildOptions, on_success: Callable[[str], object]) -> None:
    """Run the self-test on two ranks under each launcher, from a scratch folder. No installed Horovod is touched."""
    _run("install what Horovod needs", [*_PIP, "install", "psutil", "pyyaml", "packaging"])
    launchers = {"horovodrun": [sys.executable, "-m", "horovod.runner.launch", "-np", "2", "-H", "localhost:2"]}
    if options.mpi:
        launchers["mpirun"] = ["mpirun", "-np", "2"]
    least_gpus = "2" if options.cuda else "1"  # NCCL refuses two ranks on one card
    with tempfile.TemporaryDirectory(prefix="horovod-") as folder:
        install(wheel, Path(folder))
        search_path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        settings = _LENIENT_MPI | {"PYTHONPATH": search_path, "PYTHONSAFEPATH": "1"}
        for name, launcher in launchers.items():
            command = [*launcher, sys.executable, "-m", "tfengine.distributed.horovod_install.self_test", least_gpus]
            output = _run(f"run the new Horovod under {name}, so it is not installed", command, settings)
            on_success(f"{name}: {re.findall('passed: (.*)', output)[0]}")


def install(wheel: Path, target: Path | None = None) -> None:
    """Install the wheel into the environment, or into the folder `target`."""
    where = ["--upgrade", "--target", str(target)] if target else []
    _run("install Horovod", [*_PIP, "install", "--force-reinstall", "--no-deps", *where, str(wheel)])


def _download(folder: Path) -> Path:
    # pip knows the user's index. Given the hash, it checks the archive before it runs any of its code.
    requirements = folder / "requirements.txt"
    requirements.write_text(f"horovod=={VERSION} --hash=sha256:{SHA256}\n")
    options = ["--no-deps", "--no-build-isolation", "--no-binary", "horovod", "--require-hashes"]
    _run("download Horovod", [*_PIP, "download", *options, "--dest", str(folder), "--requirement", str(requirements)])
    return folder / f"horovod-{VERSION}.tar.gz"


def unpack_and_fix(archive: Path, folder: Path) -> Path:
    """Verify the release archive's checksum, unpack it and apply the patches. Return the source folder."""
    if (found := hashlib.sha256(archive.read_bytes()).hexdigest()) != SHA256:
        raise UserError(f"{archive.name} has the SHA-256 {found}, not that of the release. Check pip's package index.")
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)
    source = folder / f"horovod-{VERSION}"
    apply_patches(source)
    return source


def _run(
    purpose: str,
    command: Sequence[str],
    settings: Mapping[str, str] | None = None,
    on_line: Callable[[str], object] | None = None,
) -> str:
    """Run a command, and return the last lines of its output. If it fails, raise "could not <purpose>"."""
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
        errors = (line for line in last_lines if re.search(r"\berror\b|Error: ", line, re.I))
        cause = next(errors, "".join(list(last_lines)[-1:]))
        raise UserError(f"could not {purpose}: {cause.strip()[:300]}\n  The output is in {log.name}.")
    return "".join(last_lines)
