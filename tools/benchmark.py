"""Time tfengine beside its peers, in one run on one machine. Run it while nothing else does.

The peers are installed into environments of their own in the work folder, unless their Pythons are given. Each row is
printed as soon as it is measured, and is added to results.txt in the work folder.
"""

import argparse
import compileall
import contextlib
import functools
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from benchmarks import (
    ctc_decoding,
    inference,
    long_recordings,
    peers,
    provider,
    ranks,
    speed_options,
    start_up,
    training,
    workload_data,
)
from benchmarks.machine import Machine
from benchmarks.report import Row
from benchmarks.timing import PEERS, TFENGINE, TOOLS, Bench, Failed

Part = Callable[[Bench, Machine, argparse.Namespace], Iterable[Row]]


def _training(part: Callable[[str, Bench, Machine], Iterable[Row]], workload: str) -> Part:
    return lambda bench, machine, _: part(workload, bench, machine)


def _plain(part: Callable[[Bench], Iterable[Row]]) -> Part:
    return lambda bench, _, __: part(bench)


WITH_BARS: dict[str, Part] = {
    **{name: _training(training.full_size, name) for name in training.FULL_SIZE},
    "long_texts": _plain(training.long_texts),
    **{name: _training(training.small, name) for name in training.SMALL},
    "bfloat16": lambda bench, machine, _: training.bfloat16(bench, machine),
    "search": _plain(inference.search),
    "whisper": lambda bench, _, options: inference.speech("whisper", bench, options.recordings),
    "wav2vec2": lambda bench, _, options: inference.speech("wav2vec2", bench, options.recordings),
    "ngram": lambda bench, _, options: ctc_decoding.run(bench, options.recordings),
    "bleu": lambda bench, _, options: inference.bleu(bench, options.translation_config),
    "start_up": _plain(start_up.run),
}
PARTS: dict[str, Part] = {
    **WITH_BARS,
    "long_whisper": lambda bench, _, options: long_recordings.run("whisper", bench, options.recordings),
    "long_wav2vec2": lambda bench, _, options: long_recordings.run("wav2vec2", bench, options.recordings),
    "returnn": _plain(peers.run),
    "growth": _plain(speed_options.growth),
    "recompute": _plain(speed_options.recompute),
    "precision": _plain(speed_options.precision),
    "batch_invariance": _plain(speed_options.batch_invariance),
    "ranks": _plain(ranks.run),
    "provider": _plain(lambda bench: provider.run(bench.work, bench.python_of("returnn"), bench.python_of("torch"))),
}


def _existing_path(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, add_path = parser.add_argument, functools.partial(parser.add_argument, type=_existing_path)
    add("parts", nargs="*", metavar="PART", help=f"by default all: {' '.join(PARTS)}. `bars` is those up to start_up")
    add("--work", type=Path, default=Path("out/benchmark"), help="the folder for data and peers")
    add("--repeats", type=int, default=3, help="each figure is the median of so many rounds")
    add("--short", action="store_true", help="less data for g2p_*, short_sequences, provider and search")
    add("--avx2", action="store_true", help="keep all engines to AVX2, on a processor that has more")
    add_path("--dictionary", metavar="FOLDER", help="as for examples/pronunciation; else made up")
    add_path("--recordings", metavar="CSV", help="with the columns path and text; else Debian's telephone prompts")
    add_path("--translation-config", metavar="PATH", help="a trained model for the part bleu, run in its own folder")
    for peer, packages in PEERS.items():
        add_path(f"--{peer}-python", metavar="PATH", help=f"a Python with {' '.join(packages)}")
    options = parser.parse_args()
    options.parts = [name for given in options.parts or PARTS for name in (WITH_BARS if given == "bars" else [given])]
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}. Choose from: bars, {', '.join(PARTS)}.")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1.")
    return options


def run_parts(parts: Mapping[str, Part], bench: Bench, machine: Machine, options: argparse.Namespace) -> bool:
    """Run the parts and print their rows. Return whether all of them ran to their end."""

    def show(line: str) -> None:
        print(line, flush=True)
        with (bench.work / "results.txt").open("a") as file:
            print(line, file=file)

    show(f"{machine.describe()}; medians of {bench.repeats}{', with --short' if options.short else ''}")
    with_rate, all_ran = [], True
    for name, part in parts.items():
        began = time.monotonic()
        shutil.rmtree(bench.work / "out", ignore_errors=True)
        try:
            for row in part(bench, machine, options):
                show(row() if callable(row) else row)
                if callable(row):
                    with_rate.append(row)
        except Failed as error:
            show(f"error in the part {name}: {error}")
            all_ran = False
        print(f"({name} took {time.monotonic() - began:.0f} s)", file=sys.stderr)
    if with_rate:
        show(f"{machine.describe_rates()}. With the best of the whole run:")
        for row in with_rate:
            show(row())
    return all_ran


def main() -> None:
    options = parse_arguments()
    options.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.work.resolve(), options.repeats, {peer: getattr(options, f"{peer}_python") for peer in PEERS})
    machine = Machine.of_this_host(bench)
    if options.avx2:
        if "avx2" not in machine.instruction_sets:
            sys.exit("error: this processor has no AVX2. Leave out --avx2.")
        os.environ.update(machine.force_avx2())
    # All engines are timed on the CPU. RETURNN would otherwise compile for any CUDA toolkit that it finds.
    os.environ.update(CUDA_VISIBLE_DEVICES="", DISABLE_CUDA="1")
    workload_data.write_all(bench.work, options.dictionary, short=options.short)
    bench.run([*TFENGINE, "build-kernels"])
    for package in ("tfengine", "layers"):  # pip has done so for the peers
        compileall.compile_dir(TOOLS.parent / package, quiet=1)
    with contextlib.closing(machine):
        sys.exit(not run_parts({name: PARTS[name] for name in options.parts}, bench, machine, options))


if __name__ == "__main__":
    try:
        main()
    except Failed as error:
        sys.exit(f"error: {error}")
