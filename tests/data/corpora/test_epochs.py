"""Partitioned epochs, augmentation, workers and pickling, for every class."""

import pickle

import numpy as np
import pytest

from tests.data.corpora.samples import LIBRI_BPE, LM_LENIENT, MT, OGG, as_lists, read_epoch
from tfengine.data import init_dataset

AUDIO = {"features": "log_mel", "speed_perturbation": True, "spec_augment": True}
COLUMNS = {"data": {"column": "path", "audio": AUDIO}, "classes": {"column": "text", "vocab": "characters"}}
CLASSES = {
    "manifest": {"class": "ManifestDataset", "path": "train.csv", "columns": COLUMNS},
    "zip": {**OGG, "audio": AUDIO},
    "libri": {**LIBRI_BPE, "path": ".", "use_zip": True, "use_ogg": True, "audio": AUDIO},
    "lm": {**LM_LENIENT, "corpus_file": "texts.txt"},
    "translation": MT,
}


@pytest.mark.parametrize("ordering", ["default", "sorted", "random", "laplace:2", "sort_bin_shuffle:3"])
@pytest.mark.parametrize("name", CLASSES)
def test_sub_epochs_cover_the_corpus_once(corpora, name, ordering):
    dataset = init_dataset({**CLASSES[name], "seq_ordering": ordering, "partition_epoch": 3})
    passes = [[], []]
    for epoch in range(6):
        dataset.init_seq_order(epoch=epoch + 1)
        passes[epoch // 3] += [dataset.get_tag(i) for i in range(dataset.num_seqs)]
    assert len(passes[0]) == 10
    assert sorted(passes[0]) == sorted(passes[1]) == sorted(set(dataset.get_all_tags()))
    assert (passes[0] == passes[1]) == (ordering in ("default", "sorted"))


@pytest.mark.parametrize(("name", "workers"), [("manifest", 1), ("manifest", 4), ("zip", 4), ("lm", 1)])
def test_data_depends_on_neither_workers_nor_order(corpora, name, workers):
    alone = read_epoch(init_dataset(CLASSES[name]), 2)
    dataset = init_dataset({**CLASSES[name], "num_workers": workers, "seq_ordering": "reverse"})
    try:
        np.testing.assert_equal(read_epoch(dataset, 2), alone)
    finally:
        dataset.close()


def test_augmentation_differs_by_tag_epoch_and_seed(corpora, tmp_path):
    (tmp_path / "same.csv").write_text("id,path,text\n" + "".join(f"{i},{corpora}/clips/3.wav,a\n" for i in range(6)))
    spec = {**CLASSES["manifest"], "path": tmp_path / "same.csv"}

    def distinct(*runs):
        epochs = [read_epoch(init_dataset({**spec, **options}), epoch) for epoch, options in runs]
        return len({seq["data"].tobytes() for seqs in epochs for seq in seqs.values()})

    assert distinct((1, {}), (1, {})) == 6
    assert distinct((1, {}), (2, {}), (1, {"random_seed_offset": 7})) == 18
    assert distinct((1, {"augment": False}), (2, {"augment": False})) == 1


@pytest.mark.parametrize("name", ["manifest", "zip"])
def test_augmentation_applies_unless_it_is_turned_off(corpora, name):
    usual, plain = (as_lists(init_dataset({**CLASSES[name], **more})) for more in ({}, {"augment": False}))
    assert usual == as_lists(init_dataset({**CLASSES[name], "augment": True})) != plain


@pytest.mark.parametrize("name", CLASSES)
def test_survives_pickling_with_its_files_open(corpora, name):
    dataset = init_dataset(CLASSES[name])
    expected = as_lists(dataset)
    assert as_lists(pickle.loads(pickle.dumps(dataset))) == expected
