"""Time the batch provider alone: against RETURNN's and a PyTorch DataLoader, and on larger and larger corpora.

    python tools/benchmarks/provider.py --work DIR --returnn-python PATH --torch-python PATH

DIR holds noise-short.hdf. Each figure comes from a new process, with the file in the system's cache. The larger corpora
need 3 GB in DIR while they are timed. The peers' interpreters run this file too, so each function has its own imports.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

BATCH_SIZE, MAX_SEQS = 5000, 200
PEER_SECONDS = 6.0
"""The peers are timed for this long rather than for a whole epoch, which leaves out their start-up."""
Figures = dict[str, float]


def rate_of(batch_sizes: Iterable[int]) -> float:
    """Return the sequences per second, from the first batch on."""
    sizes = iter(batch_sizes)
    next(sizes)
    began, count = time.perf_counter(), 0
    for size in sizes:
        count += size
        if time.perf_counter() - began > PEER_SECONDS:
            break
    return count / (time.perf_counter() - began)


def our_epoch(dataset: Any, epoch: int) -> Iterator[dict[str, Any]]:
    from tfengine.data import batches

    return batches(dataset, epoch=epoch, batch_size=BATCH_SIZE, max_seqs=MAX_SEQS, seq_ordering="random")


def time_ours(path: str) -> Figures:
    """Return the median rate of three or more whole epochs, their ordering and planning included."""
    from tfengine.data import init_dataset

    dataset, rates, end = init_dataset(path), list[float](), time.perf_counter() + PEER_SECONDS
    while len(rates) < 3 or time.perf_counter() < end:
        began = time.perf_counter()
        count = sum(len(batch["seq_tag"]) for batch in our_epoch(dataset, len(rates) + 1))
        rates.append(count / (time.perf_counter() - began))
    return {"rate": statistics.median(rates)}


def time_first_batch(path: str) -> Figures:
    """Measure the time to the first batch, including the import."""
    began = time.perf_counter()
    epoch = our_epoch(path, 1)
    next(epoch)
    seconds = time.perf_counter() - began
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return {"seconds": seconds} | {name: int(status[name].split()[0]) * 1024 / 1e6 for name in ("VmHWM", "RssAnon")}


def time_returnn(path: str) -> Figures:
    from returnn.datasets import init_dataset
    from returnn.tf import compat
    from returnn.tf.data_pipeline import FeedDictDataProvider
    from returnn.tf.network import ExternData

    dataset = init_dataset({"class": "HDFDataset", "files": [path], "seq_ordering": "random", "cache_byte_size": 0})
    dataset.init_seq_order(epoch=1)
    plan = dataset.generate_batches(recurrent_net=True, batch_size=BATCH_SIZE, max_seqs=MAX_SEQS)
    with compat.v1.Graph().as_default():
        keys = ExternData({"data": {"dim": 40}, "classes": {"dim": 50, "sparse": True}})
        provider = FeedDictDataProvider(dataset=dataset, batches=plan, extern_data=keys, data_keys=["data", "classes"])

        def sizes() -> Iterator[int]:
            while provider.have_more_data(session=None):
                yield len(provider.get_feed_dict()[1]["seq_tag"])

        provider.start_threads(session=None)
        return {"rate": rate_of(sizes())}


def time_torch(path: str) -> Figures:
    """Time a DataLoader that slices the open file and pads, with the better number of workers."""
    import h5py
    import numpy as np
    import torch

    with h5py.File(path) as file:
        bounds = np.concatenate([[0], np.cumsum(file["seqLengths"][:, 0])]).tolist()

    class Sequences(torch.utils.data.Dataset[list[Any]]):
        arrays: Any = None

        def __len__(self) -> int:
            return len(bounds) - 1

        def __getitem__(self, index: int) -> list[Any]:
            if self.arrays is None:
                file = h5py.File(path)
                self.arrays = file["inputs"], file["targets/data/classes"]
            return [torch.from_numpy(array[bounds[index] : bounds[index + 1]]) for array in self.arrays]

    def collate(seqs: list[Any]) -> list[Any]:
        padded = [torch.nn.utils.rnn.pad_sequence([*rows], batch_first=True) for rows in zip(*seqs, strict=True)]
        return [*padded, torch.tensor([len(seq[0]) for seq in seqs])]

    def rate(workers: int) -> float:
        rows = BATCH_SIZE // int(np.diff(bounds).max())
        options: dict[str, Any] = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
        loader = torch.utils.data.DataLoader(Sequences(), rows, shuffle=True, collate_fn=collate, **options)
        return rate_of(len(batch[0]) for batch in loader)

    return {"rate": max(rate(len(os.sched_getaffinity(0))), rate(0))}


TIMERS = {timer.__name__: timer for timer in (time_ours, time_first_batch, time_returnn, time_torch)}


def measure(python: str | Path, timer: Callable[[str], Figures], path: Path) -> Figures:
    done = subprocess.run([python, __file__, "--time", timer.__name__, path], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{timer.__name__} failed under {python}:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def write_repeated(source: Path, path: Path, times: int, features: int) -> int:
    """Write the sequences of `source` many times over, with only their first features. Returns their number."""
    import h5py
    import numpy as np

    with h5py.File(source) as old, h5py.File(path, "w") as new:
        arrays = {name: old[name][...] for name in ("seqLengths", "targets/data/classes")}
        for name, rows in {**arrays, "inputs": np.ascontiguousarray(old["inputs"][...][:, :features])}.items():
            array = new.create_dataset(name, (times * len(rows), *rows.shape[1:]), rows.dtype)
            for first in range(0, len(array), len(rows)):
                array[first : first + len(rows)] = rows
        count = len(new["seqLengths"])
        tags = np.char.add(b"seq-", np.arange(count).astype("S9"))
        new["seqTags"] = tags.astype(old["seqTags"].dtype) if old["seqTags"].dtype.hasobject else tags
        new.create_group("targets/size").attrs.update(old["targets/size"].attrs)
    with path.open("rb") as file:
        os.fsync(file.fileno())  # or the system would be writing it out during the timing
    return count


def run(work: Path, returnn_python: str | Path | None, torch_python: str | Path | None) -> list[str]:
    """Yield the lines of the report. A peer that is None is left out."""
    source = Path(work, "noise-short.hdf")
    if not source.is_file():
        sys.exit(f"{source}: is missing. Prepare the workloads in that folder first.")
    ours = measure(sys.executable, time_ours, source)["rate"]
    lines = [f"provider on noise-short.hdf in random order: {ours:,.0f} sequences/s"]
    peers = {
        "RETURNN's provider": (returnn_python, time_returnn, 10),
        "PyTorch DataLoader": (torch_python, time_torch, 2),
    }
    for name, (python, timer, goal) in peers.items():
        if python:
            rate = measure(python, timer, source)["rate"]
            lines.append(f"{name}: {rate:,.0f} sequences/s; ours is {ours / rate:.1f}x (goal: {goal}x)")
    with tempfile.TemporaryDirectory(dir=work) as folder:
        large = Path(folder, "large.hdf")
        count = write_repeated(source, large, 10, features=40)
        small_rate, large_rate = (measure(sys.executable, time_ours, path)["rate"] for path in (source, large))
        growth = small_rate / large_rate - 1
        lines.append(f"time per sequence with {count:,} sequences, ten times as many: {growth:+.0%} (goal: under +30%)")
        count = write_repeated(source, large, 50, features=2)
        first = measure(sys.executable, time_first_batch, large)
        lines.append(
            f"first batch of {count:,} sequences with 2 features: {first['seconds']:.1f} s, "
            f"{first['VmHWM']:.0f} MB at the peak, {first['RssAnon']:.0f} MB private (goal: 5 s, 1000 MB)"
        )
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, default=Path(), metavar="DIR")
    parser.add_argument("--returnn-python", metavar="PATH")
    parser.add_argument("--torch-python", metavar="PATH")
    parser.add_argument("--time", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.time:
        print(json.dumps(TIMERS[arguments.time[0]](arguments.time[1])), flush=True)
        os._exit(0)  # a peer's thread may still be reading
    print("\n".join(run(arguments.work, arguments.returnn_python, arguments.torch_python)))


if __name__ == "__main__":
    main()
