"""The benchmark's parts in which tfengine is compared with RETURNN and PyTorch."""

import ast
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import h5py

from benchmarks.timing import TFENGINE, TOOLS, Bench, Run, workload_file

# The weights that a valid frame of the input, and one of the target, is multiplied with. Attention is left out.
WEIGHTS_PER_FRAME = {
    "blstm": (2 * 1024 * (40 + 256) + 4 * 1024 * (512 + 256) + 512 * 50, 0),
    "g2p_attention": (2 * 1024 * (64 + 256) + 512 * 128, 1024 * (576 + 256) + 256 * (128 + 768 + 40)),
    "g2p_transformer": (3 * (12 + 2) * 192**2, 3 * (12 + 2) * 192**2 + 192 * 40),
    "short_sequences": (3 * 40 * 16 + 16 * 50, 0),
}
WEIGHTS_ON_DATA = {"blstm": 2 * 1024 * 40, "short_sequences": 3 * 40 * 16}
"""The weights of the first layer, which computes no gradient for its input."""


def training(workload: str, bench: Bench) -> Iterator[str]:
    """Time an epoch in each engine and, for the g2p workloads, a search. Yields the lines of the report."""
    epochs, returnn = 2 if workload == "short_sequences" else 3, [bench.python_of("returnn"), "-m", "returnn"]
    timers: dict[str, Callable[[], Run]] = {
        "RETURNN": lambda: bench.epoch(returnn, workload, epochs=epochs),
        "rate": lambda: Run(float(bench.run([sys.executable, str(TOOLS / "benchmarks" / "matmul_rate.py")]).output)),
        "tfengine": lambda: bench.epoch(TFENGINE, workload, epochs=epochs),
    }
    if workload != "short_sequences":
        peer = [bench.python_of("torch"), workload_file("torch_peer"), workload]
        timers["PyTorch"] = lambda: Run(float(bench.run(peer).output))
    if searches := workload.startswith("g2p"):
        timers["our search"] = functools.partial(_search, bench, TFENGINE, workload, "ours.py")
        timers["their search"] = functools.partial(_search, bench, returnn, workload, "theirs.py")
    runs = dict(zip(timers, bench.rounds(*timers.values()), strict=True))
    yield _comparison_line(f"{workload}, an epoch", runs["tfengine"], runs["RETURNN"], runs.get("PyTorch"))
    work, rate = _operations(bench, workload) / 1e9, runs["rate"].seconds
    yield f"  {work:,.0f} GFLOP, at {work / runs['tfengine'].seconds / rate:.0%} of the machine's {rate:.0f} GFLOP/s"
    if searches:
        yield _comparison_line(f"{workload}, search", runs["our search"], runs["their search"])
        ours, theirs = (ast.literal_eval((bench.work / name).read_text()) for name in ("ours.py", "theirs.py"))
        agreeing = sum(theirs[tag] == text for tag, text in ours.items())
        yield f"  the same hypothesis for {agreeing} of {len(theirs)} words"


def start_up(bench: Bench) -> Iterator[str]:
    """Time a whole training command whose epoch has one step."""
    engines, tiny = (TFENGINE, [bench.python_of("returnn"), "-m", "returnn"]), replace(bench, work=bench.work / "tiny")
    timers = (functools.partial(tiny.training, engine, "g2p_transformer", "++num_epochs", "1") for engine in engines)
    yield _comparison_line("start-up, with an epoch of one step", *bench.rounds(*timers))


def _search(bench: Bench, engine: Sequence[str], workload: str, file: str) -> Run:
    """Time a search with the checkpoint of the last training."""
    (bench.work / file).unlink(missing_ok=True)
    options = f"++task search ++load_epoch 3 ++num_epochs 3 ++search_output_file {file} ++search_output_file_format py"
    return bench.run([*engine, workload_file(workload), *options.split()])


def _operations(bench: Bench, workload: str) -> float:
    """Return the FLOPs of an epoch: two for each weight and frame forwards, and four backwards."""
    name, share = {"blstm": ("noise-long", 1), "short_sequences": ("noise-short", 1)}.get(workload, ("g2p-train", 0.1))
    with h5py.File(bench.work / f"{name}.hdf") as file:
        frames = file["seqLengths"][...].sum(0, dtype=float) * share
    return float(6 * frames @ WEIGHTS_PER_FRAME[workload] - 2 * frames[0] * WEIGHTS_ON_DATA.get(workload, 0))


def _comparison_line(title: str, ours: Run, returnn: Run, torch: Run | None = None) -> str:
    peers = {"RETURNN": returnn} | ({"PyTorch": torch} if torch else {})
    times = ", ".join(f"{name} {run.seconds:.2f} s ({run.seconds / ours.seconds:.2f}x)" for name, run in peers.items())
    return (
        f"{title}: tfengine {ours.seconds:.2f} s, {times}; {ours.megabytes:,.0f} MB, RETURNN {returnn.megabytes:,.0f}"
    )
