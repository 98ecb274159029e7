"""The benchmark's parts that train a workload, against PyTorch and RETURNN."""

import functools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from benchmarks.machine import Machine
from benchmarks.operations import gigaflop_of
from benchmarks.report import Row, judged, speed_up, times
from benchmarks.timing import TFENGINE, Bench, workload_file
from benchmarks.turns import Rounds, take_turns

FULL_SIZE = ("translation", "language_model", "conformer", "blstm")
SMALL = {
    "g2p_attention": {"RETURNN": 3.0, "PyTorch": 1.25},
    "g2p_transformer": {"RETURNN": 2.0, "PyTorch": 1.25},
    "short_sequences": {"RETURNN": 15.0},
}
"""The speed-up that each small workload is to reach over each peer."""


def returnn_command(bench: Bench) -> list[str]:
    return [bench.python_of("returnn"), "-m", "returnn"]


def epochs_of(bench: Bench, engine: Sequence[str], workload: str, *options: str) -> list[str]:
    """Return the command that trains a new model for `take_turns`. As in PyTorch, no timed epoch saves it."""
    (bench.work / "out").mkdir(exist_ok=True)
    model = f"{tempfile.mkdtemp(dir=bench.work / 'out')}/model"
    epochs = ["++num_epochs", str(bench.repeats + 1), "++save_interval", "1000", "++model", model]
    return [*engine, workload_file(workload), *epochs, *options]


def _epochs_in_torch(bench: Bench, workload: str, *flags: str) -> list[str]:
    return [bench.python_of("torch"), workload_file("torch_peer"), workload, str(bench.repeats + 1), *flags]


def full_size(workload: str, bench: Bench, machine: Machine) -> Iterator[Row]:
    commands = {"tfengine": epochs_of(bench, TFENGINE, workload), "PyTorch": _epochs_in_torch(bench, workload)}
    results = take_turns(bench, commands, machine.sample_rate)
    yield functools.partial(speed_row, workload, results, gigaflop_of(workload, bench.work), machine)
    ours, torch = (rounds.megabytes for rounds in results.values())
    figures = f"{workload}, peak memory: tfengine {ours:,.0f} MB, PyTorch {torch:,.0f} MB ({ours / torch:.2f}x)"
    yield judged(figures, "at most 1.15x PyTorch's", ours <= 1.15 * torch)


def speed_row(workload: str, results: Mapping[str, Rounds], gigaflop: float, machine: Machine) -> str:
    ours, rate = results["tfengine"], machine.best_rate
    share = gigaflop / ours.median / rate
    figures = f"{workload}, an epoch: {times(results)}; {gigaflop:,.0f} GFLOP at {share:.0%} of {rate:.0f} GFLOP/s"
    if bars := SMALL.get(workload):
        is_met = all(speed_up(ours, results[peer]) >= bar for peer, bar in bars.items())
        return judged(figures, " and ".join(f"{bar:g}x {peer}" for peer, bar in bars.items()), is_met)
    is_met = speed_up(ours, results["PyTorch"]) >= 1.4 or share >= 0.85
    return judged(figures, "1.4x PyTorch or 85% of the rate", is_met)


def small(workload: str, bench: Bench, machine: Machine) -> Iterator[Row]:
    commands = {
        "tfengine": epochs_of(bench, TFENGINE, workload),
        "RETURNN": epochs_of(bench, returnn_command(bench), workload),
    }
    if "PyTorch" in SMALL[workload]:
        commands["PyTorch"] = _epochs_in_torch(bench, workload)
    results = take_turns(bench, commands, machine.sample_rate)
    yield functools.partial(speed_row, workload, results, gigaflop_of(workload, bench.work), machine)
    yield f"{workload}, peak memory: " + ", ".join(f"{name} {x.megabytes:,.0f} MB" for name, x in results.items())


def bfloat16(bench: Bench, machine: Machine) -> Iterator[Row]:
    if not machine.has_bfloat16:
        yield "bfloat16: not timed, since this run has no instructions for it"
        return
    for workload in FULL_SIZE:
        commands = {
            "tfengine": epochs_of(bench, TFENGINE, workload, "++mixed_precision", "bfloat16"),
            "PyTorch": _epochs_in_torch(bench, workload, "bfloat16"),
        }
        results = take_turns(bench, commands)
        is_met = speed_up(results["tfengine"], results["PyTorch"]) >= 1
        yield judged(f"{workload}, an epoch in bfloat16: {times(results)}", "level with autocast", is_met)


def long_texts(bench: Bench) -> Iterator[Row]:
    """Compare the language model's peak memory on two lengths, each in one epoch of batches with 4,096 tokens."""
    once = replace(bench, repeats=0)
    ours = functools.partial(epochs_of, once, TFENGINE, "language_model", "++batch_size", "4096")
    commands = (ours(), ours("++texts", "noise-long-texts.hdf"), _epochs_in_torch(once, "long_texts"))
    short, long, torch = (1000 * bench.run(command).megabytes / 4096 for command in commands)
    figures = (
        f"language_model, peak memory for each token of a batch: on 4,096 tokens {long:.0f} kB (PyTorch {torch:.0f}), "
        f"on 4 x 1,024 tokens {short:.0f} kB ({long / short:.2f}x)"
    )
    # The peaks of two equal runs differ by about that much.
    yield judged(figures, "no more than on 1,024 tokens, to within 1%", long <= 1.01 * short)
