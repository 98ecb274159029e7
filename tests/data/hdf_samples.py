"""Small corpora, written with h5py alone."""

import h5py
import numpy as np

from tfengine.data import Dataset, FeedDictDataProvider
from tfengine.tensor import TensorDict

LENGTHS = [6, 12, 4, 8, 8, 2, 14, 6, 10, 4]


def write_hdf(path, seqs, *, tags=None, num_labels=20, **storage):
    """`seqs` has a list of arrays for each key."""
    keys = sorted(seqs, key=lambda key: (key != "data", key))
    with h5py.File(path, "w") as file:
        for key in keys:
            name = "inputs" if key == "data" else f"targets/data/{key}"
            rows = file.create_dataset(name, data=np.concatenate(seqs[key]), **storage)
            size = num_labels if rows.ndim == 1 else rows.shape[-1]
            if key == "data":
                file.attrs["inputPattSize"] = size
            else:
                file.require_group("targets/size").attrs[key] = [size, rows.ndim]
        file["seqLengths"] = np.array([[len(seq) for seq in seqs[key]] for key in keys], "int32").T
        file["seqTags"] = np.array([tag.encode() for tag in tags or [f"s{i}" for i in range(len(seqs[keys[0]]))]])
    return str(path)


def standard_seqs():
    """Three features and a label in each frame, and a word for every two frames."""
    random = np.random.default_rng(0)
    return {
        "data": [random.standard_normal((n, 3), "float32") for n in LENGTHS],
        "classes": [random.integers(20, size=n, dtype="int32") for n in LENGTHS],
        "words": [random.integers(20, size=n // 2, dtype="int32") for n in LENGTHS],
    }


def write_standard(folder):
    return write_hdf(folder / "standard.hdf", standard_seqs())


class Counting(Dataset):
    """Sequence i has i % 3 + 1 frames that hold i. `on_read` is called with each index that is read."""

    def __init__(self, size, on_read=None):
        self.size, self.on_read = size, on_read

    def describe(self):
        return TensorDict({"data": {"dim": 2}, "parity": {"shape": (), "dim": 2, "sparse": True}})

    def get_total_num_seqs(self):
        return self.size

    def read_seq(self, index):
        if self.on_read:
            self.on_read(index)
        return {"data": np.full((index % 3 + 1, 2), index), "parity": index % 2}


class CountingWithIndex(Counting):
    """Knows its lengths without reading."""

    def corpus_lengths(self, indices):
        return {"data": indices % 3 + 1, "parity": np.ones_like(indices)}


def plan(dataset, epoch=1, **options):
    dataset.init_seq_order(epoch=epoch)
    return dataset.generate_batches(**{"recurrent_net": True, "batch_size": 30, **options})


def provide(dataset, extern_data=None, planning=None, kind=FeedDictDataProvider, **options):
    extern_data = dataset.describe() if extern_data is None else TensorDict(extern_data)
    return kind(dataset=dataset, batches=plan(dataset, **planning or {}), extern_data=extern_data, **options)


def read_all(dataset, extern_data=None, planning=None, **options):
    with provide(dataset, extern_data, planning, **options) as provider:
        return list(provider)


def unpadded(batches, key):
    return [row[:n] for batch in batches for row, n in zip(batch[key], batch[f"{key}_seq_lens"], strict=True)]


def epoch_tags(dataset, epoch=1):
    dataset.init_seq_order(epoch=epoch)
    return [dataset.get_tag(i) for i in range(dataset.num_seqs)]
