import datasets
import numpy as np

from tfengine.data import batches, init_dataset, write_hdf


def test_a_hugging_face_dataset_is_read_directly_and_in_workers(tmp_path):
    features = {
        "id": datasets.Value("string"),
        "data": datasets.Array2D((None, 2), "float32"),
        "tags": datasets.List(datasets.ClassLabel(names=["noun", "verb", "other"])),
        "mood": datasets.ClassLabel(names=["sad", "glad"]),
    }
    columns = {
        "id": ["a", "b", "c"],
        "data": [np.full((n, 2), n) for n in (3, 1, 2)],
        "tags": [[], [2], [0, 1]],
        "mood": [1, 0, 1],
    }
    datasets.Dataset.from_dict(columns, datasets.Features(features)).save_to_disk(tmp_path / "saved")
    source = datasets.load_from_disk(tmp_path / "saved")

    (batch,) = batches(source, tag_key="id", seq_ordering="sorted")
    assert batch["seq_tag"] == ["b", "c", "a"]
    assert batch["data"][:, :, 0].tolist() == [[1, 0, 0], [2, 2, 0], [3, 3, 3]]
    assert (batch["tags"].tolist(), batch["mood"].tolist()) == ([[2, 0], [0, 1], [0, 0]], [0, 1, 1])
    for same, workers in ((source.with_format("numpy"), 0), (source, 1)):
        np.testing.assert_equal(list(batches(same, tag_key="id", seq_ordering="sorted", num_workers=workers)), [batch])

    write_hdf(source, tmp_path / "out.hdf")
    assert init_dataset(tmp_path / "out.hdf").labels == {"mood": ["sad", "glad"], "tags": ["noun", "verb", "other"]}
