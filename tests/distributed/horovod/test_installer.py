"""`tfengine install-horovod`, short of compiling. `make test` has built the Horovod that all other tests use."""

import importlib.metadata
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from tfengine.distributed.horovod_install.build import BuildOptions, unpack_and_fix
from tfengine.distributed.horovod_install.cuda import CudaToolkit, find_toolkit
from tfengine.distributed.horovod_install.patches import PATCHES, fingerprint, patch
from tfengine.distributed.horovod_install.patches.patch import Add, Replace
from tfengine.errors import UserError


def test_missing_tools_are_named_before_the_build(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project.folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder))
    outcome = project.attempt("install-horovod", "--mpi")
    assert (outcome.code, outcome.out) == (1, "")
    assert all(tool in outcome.err for tool in ("C++ compiler", "CMake", "mpicxx"))


def test_another_archive_is_refused(tmp_path):
    (tmp_path / "horovod.tar.gz").write_bytes(b"not the release")
    with pytest.raises(UserError, match="SHA-256"):
        unpack_and_fix(tmp_path / "horovod.tar.gz", tmp_path)


def test_a_patch_needs_its_anchor_exactly_as_often_as_it_says(tmp_path):
    (tmp_path / "file").write_text("a b a")
    with pytest.raises(UserError, match="file has 'a' 2 times, not 1"):
        Replace("file", "a", "c").apply(tmp_path)
    Replace("file", "a", "(@@)", count=2).apply(tmp_path)
    assert (tmp_path / "file").read_text() == "(a) b (a)"


def test_a_changed_patch_is_built_anew(tmp_path, monkeypatch):
    monkeypatch.setattr(patch, "ADDED", shutil.copytree(patch.ADDED, tmp_path / "added"))
    before = fingerprint(), BuildOptions().cache()
    (patch.ADDED / "tickets.h").write_text("changed")
    assert fingerprint() != before[0] and BuildOptions().cache() != before[1]


def test_the_installed_horovod_has_the_current_patches():
    installed = importlib.metadata.distribution("horovod")
    for added in PATCHES:
        if isinstance(added, Add) and added.name.endswith(".py"):
            assert installed.locate_file(added.path).read_text() == (patch.ADDED / added.name).read_text()


def test_a_build_that_does_not_link_replaces_nothing(project, monkeypatch):
    """The wheel is the installed Horovod with a library that, like a stale GPU path, calls a missing function."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder))
    Path("stale.cc").write_text('extern "C" void gone(); void on_gpus() { gone(); }')
    assert os.system("c++ -shared -fPIC -Wl,-z,lazy stale.cc -o stale.so") == 0
    BuildOptions().cache().mkdir(parents=True)
    wheel = BuildOptions().cache() / "horovod-0.28.1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for file in importlib.metadata.files("horovod"):
            if file.parts[0] != ".." and file.suffix != ".pyc":
                archive.write("stale.so" if file.name.startswith("mpi_lib") else file.locate(), file)
    Path("working/horovod").mkdir(parents=True)
    Path("working/horovod/old").touch()
    outcome = project.attempt("install-horovod", "--target", "working")
    assert outcome.code == 1 and "so it is not installed" in outcome.err and "undefined symbol: gone" in outcome.err
    assert os.listdir("working/horovod") == ["old"] and not wheel.exists()


def make_toolkit(home, major):
    """What the search looks at: the version that nvcc prints, and the one in NCCL's library."""
    for folder in ("bin", "include", "lib"):
        (home / folder).mkdir(parents=True)
    (home / "bin/nvcc").write_text(f"#!/bin/sh\necho Cuda compilation tools, release {major}.1, V{major}.1.0\n")
    (home / "bin/nvcc").chmod(0o755)
    (home / "include/nccl.h").touch()
    (home / "lib/libnccl.so.2").write_bytes(f"\0NCCL version 2.30.7+cuda{major}.1\0".encode())
    return home


def test_the_compiler_and_nccl_have_to_fit_tensorflows_cuda(tmp_path, monkeypatch):
    for name in ("HOROVOD_CUDA_HOME", "HOROVOD_NCCL_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUDA_HOME", str(other := make_toolkit(tmp_path / "other", 91)))
    monkeypatch.setenv("CONDA_PREFIX", str(conda := make_toolkit(tmp_path / "conda", 90)))
    assert find_toolkit(90) == CudaToolkit(conda, conda)
    wheel = make_toolkit(tmp_path / "site/nvidia/nccl", 90)
    (wheel / "bin/nvcc").unlink()
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert find_toolkit(90) == CudaToolkit(conda, wheel)
    monkeypatch.setenv("HOROVOD_NCCL_HOME", str(other))
    with pytest.raises(UserError, match=f"NCCL for CUDA 90.* {other} is for CUDA 91.*nvidia-nccl-cu90"):
        find_toolkit(90)
    with pytest.raises(UserError, match=r"nvcc\) for CUDA 89.*cuda-nvcc=89"):
        find_toolkit(89)
