"""HDF files that name the same labels in different orders."""

import h5py
import numpy as np

FRAMES = ["a", "b", "c", "c"] * 6


def write_file(name, names=None, frames=FRAMES):
    """Each frame shows its label as a one-hot vector. The letters of `name` give the labels their ids."""
    with h5py.File(f"{name}.hdf", "w") as file:
        file["inputs"] = np.array([[label == letter for letter in "abc"] for label in frames], "float32")
        file["targets/data/classes"] = np.array([name.index(label) for label in frames], "uint8")
        file["targets/labels/classes"] = np.array(names or list(name), "S")
        file.create_group("targets/size").attrs["classes"] = [len(name), 1]
        file["seqLengths"] = np.full((len(frames) // 4, 2), 4)
        file["seqTags"] = np.array([f"{name}-{n}" for n in range(len(frames) // 4)], "S")
    return f"{name}.hdf"


def combined(*parts):
    data_map = {(str(n), key): key for n in range(len(parts)) for key in ("data", "classes")}
    return {"class": "CombinedDataset", "datasets": {str(n): x for n, x in enumerate(parts)}, "data_map": data_map}
