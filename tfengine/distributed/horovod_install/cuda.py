"""Find the CUDA compiler and the NCCL that fit the installed TensorFlow, for `install-horovod --nccl`."""

import importlib.metadata
import mmap
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from tfengine.backend import tf
from tfengine.errors import UserError


@dataclass(frozen=True)
class CudaToolkit:
    """The folders of a CUDA compiler and of NCCL."""

    cuda_home: Path
    """The folder with bin/nvcc."""
    nccl_home: Path
    """The folder with include/nccl.h, and with libnccl.so.2 in a library folder."""

    def environment(self) -> dict[str, str]:
        """Return the environment variables that point Horovod's build to the toolkit."""
        return {
            "HOROVOD_GPU_OPERATIONS": "NCCL",
            "HOROVOD_CUDA_HOME": str(self.cuda_home),
            "HOROVOD_NCCL_HOME": str(self.nccl_home),
            "HOROVOD_NCCL_LINK": "shared",
            # conda-forge has CUDA's headers and libraries only there
            "CMAKE_PREFIX_PATH": os.pathsep.join(map(str, self.cuda_home.glob(f"targets/*-{sys.platform}"))),
        }


def tensorflow_cuda_major() -> int:
    """Return the major version of CUDA that the installed TensorFlow is built for."""
    build = tf.sysconfig.get_build_info()
    versions = [build.get("cuda_version", "")]  # not every wheel has it, but each names CUDA among its classifiers
    for name in importlib.metadata.packages_distributions().get("tensorflow", ()):
        classifiers = importlib.metadata.metadata(name).get_all("Classifier", [])
        versions += re.findall(r"NVIDIA CUDA :: (\d+)", "\n".join(classifiers))
    if not build.get("is_cuda_build") or not any(versions):
        raise UserError("--nccl needs a TensorFlow that is built for CUDA: pip install 'tensorflow[and-cuda]'.")
    return int(next(filter(None, versions)).partition(".")[0])


def find_toolkit(major: int) -> CudaToolkit:
    """Return the first compiler and the first NCCL for that major version of CUDA.

    NVIDIA's wheels come before other places, because TensorFlow loads their NCCL, and a process can hold only one.
    """
    wheels = [folder for entry in sys.path for folder in sorted(Path(entry).glob("nvidia/*"))]
    prefixes = [*_named_by("CONDA_PREFIX"), Path(sys.prefix)]
    on_path = [Path(nvcc).resolve().parents[1]] if (nvcc := shutil.which("nvcc")) else []
    cuda_home = _first_matching_home(
        "the CUDA compiler (nvcc)",
        _named_by("HOROVOD_CUDA_HOME")
        or [*_named_by("CUDA_HOME"), *wheels, *prefixes, *on_path, *Path("/usr/local").glob("cuda*")],
        _major_of_nvcc,
        major,
        f"Run `conda install -c conda-forge cuda-nvcc={major}`, or set CUDA_HOME to a CUDA {major} toolkit.",
    )
    nccl_home = _first_matching_home(
        "NCCL",
        _named_by("HOROVOD_NCCL_HOME") or [*wheels, cuda_home, *prefixes, Path("/usr")],
        _major_of_nccl,
        major,
        f"Run `pip install nvidia-nccl-cu{major}` or `conda install -c conda-forge nccl`, or set HOROVOD_NCCL_HOME.",
    )
    return CudaToolkit(cuda_home, nccl_home)


def _named_by(variable: str) -> list[Path]:
    return [Path(value)] if (value := os.environ.get(variable)) else []


def _first_matching_home(
    what: str, homes: Iterable[Path], major_of: Callable[[Path], int | None], major: int, remedy: str
) -> Path:
    """Return the first of `homes` that is for this major version of CUDA, or raise an error with the `remedy`."""
    mismatch = ""
    for home in homes:
        if (found := major_of(home)) == major:
            return home.absolute()
        if found and not mismatch:
            mismatch = f" The one in {home} is for CUDA {found}."
    raise UserError(f"--nccl needs {what} for CUDA {major}, which TensorFlow is built for.{mismatch} {remedy}")


def _major_of_nvcc(home: Path) -> int | None:
    if not (nvcc := shutil.which(home / "bin" / "nvcc")):
        return None
    printed = subprocess.run([nvcc, "--version"], capture_output=True, text=True, errors="replace", check=False).stdout
    return int(match[1]) if (match := re.search(r"release (\d+)\.", printed)) else None


def _major_of_nccl(home: Path) -> int | None:
    libraries = [*home.glob("lib*/libnccl.so.2"), *home.glob("lib/*/libnccl.so.2")]
    if not libraries or not (home / "include" / "nccl.h").is_file():
        return None
    with libraries[0].open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return int(match[1]) if (match := re.search(rb"\+cuda(\d+)\.\d", content)) else None
