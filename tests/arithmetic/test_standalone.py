"""The kernels as Clang compiles them, and on Arm. TensorFlow is too slow in an emulator, so a C++ program checks."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import tfengine

CHECKS = Path(__file__).with_name("standalone")
KERNELS = Path(tfengine.__file__).parent / "arithmetic" / "kernels"
FLAGS = ["-std=c++17", "-O2", "-ffp-contract=fast", "-pthread", "-Wall", "-Wextra", "-Werror", f"-I{KERNELS}"]


def checked(folder, compiler, emulator=(), kernels=("*",)):
    """Build and run the program, and return its first line, which describes the vectors."""
    for program in (compiler[0], *emulator[:1]):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed; .ci/run names its package")
    files = sorted(file for kernel in kernels for file in CHECKS.glob(f"{kernel}_checks.h"))
    sources = [*(part for file in files for part in ("-include", file)), CHECKS / "main.cc"]
    for command in ([*compiler, *FLAGS, *sources, "-o", folder / "checks"], [*emulator, folder / "checks"]):
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
    first, *lines = done.stdout.splitlines()
    written = re.findall(r"^CHECK_\w+\((\w+)\)", "".join(map(Path.read_text, files)), re.MULTILINE)
    assert written and sorted(lines) == sorted(f"passed {name}" for name in written)
    return first


def test_with_clang(tmp_path):
    checked(tmp_path, ["clang++", "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"])


def test_on_arm_neon(tmp_path):
    assert checked(tmp_path, ["aarch64-linux-gnu-g++", "-static"], ["qemu-aarch64"]) == "4 lanes, 32 registers"


def test_on_arm_with_instructions_for_bfloat16_and_int8(tmp_path):
    compiler = ["aarch64-linux-gnu-g++", "-static", "-march=armv8.2-a+bf16+dotprod"]
    checked(tmp_path, compiler, ["qemu-aarch64", "-cpu", "max"], ["bfloat16", "int8_matmul"])


@pytest.mark.thorough
@pytest.mark.parametrize(("extensions", "kernels"), [("F BW VNNI BF16", "*"), ("F BW", "int8_matmul")])
def test_the_code_for_avx512_on_emulated_instructions(extensions, kernels, tmp_path):
    pretend = [f"-I{CHECKS.with_name('avx512')}", "-D__AVX__", *(f"-D__AVX512{name}__" for name in extensions.split())]
    compiler = ["clang++", "-Wno-psabi", "-fsanitize=shift", "-fsanitize-trap=shift", *pretend]
    assert checked(tmp_path, compiler, kernels=[kernels]) == "16 lanes, 32 registers"


@pytest.mark.thorough
def test_under_sanitizers(tmp_path):
    vectors = ["-mavx2", "-mfma"] if platform.machine() == "x86_64" else []  # it does not see AVX-512's masked loads
    checked(tmp_path, ["g++", *vectors, "-fsanitize=address,undefined", "-fno-sanitize-recover=all"])
