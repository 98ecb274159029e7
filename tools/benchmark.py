"""Time tfengine beside its peers, in one run on one machine. Run it while nothing else does.

The peers are installed into environments of their own in the work folder, unless their Pythons are given.
"""

import argparse
import compileall
import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks import peers, provider, ranks, speed_options, workload_data
from benchmarks.timing import PEERS, TFENGINE, TOOLS, Bench

PARTS: dict[str, Callable[[Bench], Iterable[str]]] = {
    **{name: functools.partial(peers.training, name) for name in peers.WEIGHTS_PER_FRAME},
    "start_up": peers.start_up,
    "growth": speed_options.growth,
    "recompute": speed_options.recompute,
    "precision": speed_options.precision,
    "batch_invariance": speed_options.batch_invariance,
    "ranks": ranks.run,
    "provider": lambda bench: provider.run(bench.work, bench.python_of("returnn"), bench.python_of("torch")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all: {' '.join(PARTS)}")
    parser.add_argument("--work", type=Path, default=Path("out/benchmark"), help="the folder for data and peers")
    parser.add_argument("--repeats", type=int, default=3, help="each figure is the median of so many runs")
    parser.add_argument("--dictionary", type=Path, metavar="FOLDER", help="as for examples/pronunciation; else made up")
    for peer in PEERS:
        parser.add_argument(f"--{peer}-python", metavar="PATH", help=f"a Python with {' '.join(PEERS[peer])}")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}. Choose from: {', '.join(PARTS)}.")
    # All engines are timed on the CPU. RETURNN would otherwise compile for any CUDA toolkit that it finds.
    os.environ.update(CUDA_VISIBLE_DEVICES="", DISABLE_CUDA="1")
    options.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.work.resolve(), options.repeats, {peer: getattr(options, f"{peer}_python") for peer in PEERS})
    workload_data.write_all(bench.work, options.dictionary)
    bench.run([*TFENGINE, "build-kernels"])
    for package in ("tfengine", "layers"):  # pip has done so for the peers
        compileall.compile_dir(TOOLS.parent / package, quiet=1)
    for name in options.parts or PARTS:
        for line in PARTS[name](bench):
            print(line, flush=True)


if __name__ == "__main__":
    main()
