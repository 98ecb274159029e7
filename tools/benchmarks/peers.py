"""The benchmark's part `returnn`: an LSTM, searches and start-up against RETURNN."""

import ast
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks import training
from benchmarks.report import times
from benchmarks.timing import TFENGINE, Bench, Run, workload_file
from benchmarks.turns import take_turns


def run(bench: Bench) -> Iterator[str]:
    returnn = training.returnn_command(bench)
    commands = {"tfengine": TFENGINE, "RETURNN": returnn}
    epochs = {name: training.epochs_of(bench, engine, "blstm") for name, engine in commands.items()}
    yield f"blstm, an epoch: {times(take_turns(bench, epochs))}"
    for workload in ("g2p_attention", "g2p_transformer"):
        bench.training(TFENGINE, workload, "++num_epochs", "3")
        ours = functools.partial(_search, bench, TFENGINE, workload, "ours.py")
        theirs = functools.partial(_search, bench, returnn, workload, "theirs.py")
        yield _comparison(f"{workload}, search", *bench.rounds(ours, theirs))
        found, expected = (ast.literal_eval((bench.work / name).read_text()) for name in ("ours.py", "theirs.py"))
        agreeing = sum(expected[tag] == text for tag, text in found.items())
        yield f"  the same hypothesis for {agreeing} of {len(expected)} words"
    tiny = replace(bench, work=bench.work / "tiny")
    timers = (functools.partial(tiny.training, e, "g2p_transformer", "++num_epochs", "1") for e in commands.values())
    yield _comparison("start-up, with an epoch of one step", *bench.rounds(*timers))


def _search(bench: Bench, engine: Sequence[str], workload: str, file: str) -> Run:
    """Time a search with the checkpoint of the last training."""
    (bench.work / file).unlink(missing_ok=True)
    options = f"++task search ++load_epoch 3 ++num_epochs 3 ++search_output_file {file} ++search_output_file_format py"
    return bench.run([*engine, workload_file(workload), *options.split()])


def _comparison(title: str, ours: Run, returnn: Run) -> str:
    return (
        f"{title}: tfengine {ours.seconds:.2f} s, RETURNN {returnn.seconds:.2f} s "
        f"({returnn.seconds / ours.seconds:.2f}x); {ours.megabytes:,.0f} MB, RETURNN {returnn.megabytes:,.0f}"
    )
