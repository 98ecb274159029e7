"""The processor: its instruction sets, and the rate at which it multiplies matrices."""

import os
import platform
import re
import sys
from pathlib import Path

from benchmarks.timing import TOOLS, Bench
from benchmarks.turns import PausedProcess

_BFLOAT16 = ("avx512_bf16", "amx_bf16", "bf16")
_BEYOND_AVX2 = ("avx_vnni", "avx512f", "avx512_vnni", "amx_int8", *_BFLOAT16)
_OF_INTEREST = ("sse4_2", "avx", "avx2", "fma", "asimd", "asimddp", "i8mm", "sve", *_BEYOND_AVX2)
_AVX2_IN_PEERS = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "CT2_FORCE_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


class Machine:
    def __init__(self, bench: Bench, cpu_info: str) -> None:
        """`cpu_info` is the text of /proc/cpuinfo."""
        self._bench, self._samplers = bench, dict[str, PausedProcess]()
        facts = dict(re.findall(r"^(.*?)\s*: (.*)", cpu_info, re.MULTILINE))
        self._name = facts.get("model name", platform.machine())
        flags = (facts.get("flags") or facts.get("Features", "")).split()
        self.instruction_sets = [name for name in _OF_INTEREST if name in flags]
        self._left_out: list[str] = []
        self.rates: dict[str, list[float]] = {}
        """The samples of each library's matmul rate so far, in GFLOP/s."""

    @classmethod
    def of_this_host(cls, bench: Bench) -> "Machine":
        return cls(bench, Path("/proc/cpuinfo").read_text())

    @property
    def has_bfloat16(self) -> bool:
        return any(name in self.instruction_sets for name in _BFLOAT16)

    @property
    def best_rate(self) -> float:
        return max(map(max, self.rates.values()))

    def force_avx2(self) -> dict[str, str]:
        """Return the environment variables that keep all engines to AVX2, and count no other instruction sets."""
        self._left_out = [name for name in self.instruction_sets if name in _BEYOND_AVX2]
        self.instruction_sets = [name for name in self.instruction_sets if name not in _BEYOND_AVX2]
        flags = {"avx512f": "-mno-avx512f", "avx_vnni": "-mno-avxvnni", "amx_int8": "-mno-amx-tile -mno-amx-int8"}
        flags["amx_bf16"] = "-mno-amx-bf16"
        compiler = [os.environ.get("CXX") or "c++", *(flags[name] for name in self._left_out if name in flags)]
        return {**_AVX2_IN_PEERS, "CXX": " ".join(compiler)}

    def describe(self) -> str:
        text = f"{self._name}, {len(os.sched_getaffinity(0))} cores, with {' '.join(self.instruction_sets)}"
        return f"{text}; switched off: {' '.join(self._left_out)}" if self._left_out else text

    def sample_rate(self) -> None:
        """Time a few large matmuls in each library."""
        if not self._samplers:
            script = str(TOOLS / "benchmarks" / "matmul_rate.py")
            pythons = {"NumPy": sys.executable, "PyTorch": self._bench.python_of("torch"), "tfengine": sys.executable}
            for library, python in pythons.items():
                self._samplers[library] = PausedProcess([python, script, library], self._bench.work)
        for library, sampler in self._samplers.items():
            sampler.turn()
            self.rates.setdefault(library, []).extend(map(float, sampler.lines[-1].partition(":")[2].split()))

    def describe_rates(self) -> str:
        each = ", ".join(f"{library} {max(rates):.0f}" for library, rates in self.rates.items())
        return f"matmul rate in GFLOP/s, the best of {min(map(len, self.rates.values()))} samples each: {each}"

    def close(self) -> None:
        for sampler in self._samplers.values():
            sampler.close()
