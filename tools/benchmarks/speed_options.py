"""The benchmark's parts in which tfengine is compared with itself."""

import functools
import json
from collections.abc import Iterator

from benchmarks.timing import TFENGINE, Bench, Run, workload_file


def _profile(bench: Bench, workload: str, figure: str, *options: str) -> Run:
    command = [*TFENGINE, "profile", workload_file(workload), "--json", "--steps", "4", *options]
    command += ["++model", "untrained/model"]  # a profile would start from the checkpoints of another part
    report = json.loads(bench.run(command).output)
    return Run(report[figure] / 1000, report["peak_memory_mb"])


def growth(bench: Bench) -> Iterator[str]:
    """Time a batch of 32 sequences at two lengths, and the building of a network at two depths."""
    sizes = {
        "a step of blstm, 100 and 1,000 frames": ("step_ms", "kind=lstm depth=3 length={}", 100),
        "building a Transformer and its first step, 6 and 60 blocks": ("start_ms", "length=4 depth={}", 6),
    }
    for title, (figure, shape, size) in sizes.items():
        timers = (
            functools.partial(_profile, bench, "sized", figure, *_keys(shape.format(n))) for n in (size, 10 * size)
        )
        small, large = bench.rounds(*timers)
        yield f"{title}: {small.seconds:.2f} s and {large.seconds:.2f} s ({large.seconds / small.seconds:.1f}x)"


def recompute(bench: Bench) -> Iterator[str]:
    shapes = (f"depth=24 length=100 marked={marked}" for marked in (False, True))
    kept, dropped = bench.rounds(*(functools.partial(_profile, bench, "sized", "step_ms", *_keys(s)) for s in shapes))
    yield f"a Transformer of 24 blocks: {kept.megabytes:,.0f} MB and {kept.seconds:.2f} s a step"
    yield f"  with recompute: {dropped.megabytes:,.0f} MB and {dropped.seconds:.2f} s"


def precision(bench: Bench) -> Iterator[str]:
    forms = ["native_kernels=True", "native_kernels=False", "mixed_precision=bfloat16", "mixed_precision=float16"]
    for workload in ("blstm", "g2p_transformer"):
        runs = bench.rounds(*(functools.partial(_profile, bench, workload, "step_ms", *_keys(form)) for form in forms))
        yield f"{workload}, ms a step: " + ", ".join(
            f"{f} {1000 * run.seconds:.0f}" for f, run in zip(forms, runs, strict=True)
        )


def batch_invariance(bench: Bench) -> Iterator[str]:
    """Time the default against `batch_invariant = False`, on the workloads whose training graphs differ."""
    timers = {
        "a step of a Conformer": functools.partial(
            _profile, bench, "sized", "step_ms", *_keys("kind=conformer depth=6 length=200")
        ),
        "an epoch of short_sequences": functools.partial(bench.epoch, TFENGINE, "short_sequences"),
    }
    for title, timer in timers.items():
        runs = bench.rounds(timer, functools.partial(timer, "++batch_invariant=False"))
        alone, padded = (run.seconds for run in runs)
        yield f"{title}: {alone:.3f} s, and {padded:.3f} s with batch_invariant=False ({alone / padded - 1:+.1%})"


def _keys(pairs: str) -> list[str]:
    return [f"++{pair}" for pair in pairs.split()]
