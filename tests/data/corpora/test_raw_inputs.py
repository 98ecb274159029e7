"""One raw input is prepared exactly as its corpus prepares it, but without augmentation."""

import numpy as np
import pytest

from tests.data.corpora.samples import LIBRI_BPE, LM_CHARS, MT, OGG, TEXTS
from tfengine.data import init_dataset
from tfengine.data.corpora.audio.recordings import Recording
from tfengine.data.corpora.raw_inputs import raw_keys

AUDIO = {"features": "mfcc", "num_feature_filters": 5, "speed_perturbation": [0.8], "spec_augment": True}
CLIPS = {**OGG, "audio": AUDIO}


def first_line(path):
    with open(path, encoding="utf-8") as file:
        return file.readline()


@pytest.mark.parametrize(
    ("spec", "given"),
    [
        (CLIPS, lambda: {"data": Recording("clips/0.wav"), "classes": TEXTS[0]}),
        (LIBRI_BPE, lambda: {"classes": TEXTS[1].upper()}),
        (
            {**LM_CHARS, "add_delayed_seq_data": True},
            lambda: dict.fromkeys(["data", "delayed"], first_line("lines.txt")),
        ),
        ({**MT, "source_postfix": " one"}, lambda: {"data": TEXTS[0]}),
    ],
    ids=["ogg zip", "librispeech", "lm", "translation"],
)
def test_as_the_first_sequence_of_the_corpus(corpora, spec, given):
    dataset, keys = init_dataset({**spec, "augment": False} if "audio" in spec else spec), raw_keys(spec)
    for key, raw in given().items():
        np.testing.assert_array_equal(keys[key].prepare(raw), dataset.read_seq(0)[key])
        assert keys[key].tensor.batch_shape == dataset.tensor(key).batch_shape


def test_wrappers_that_change_no_value_are_looked_through(corpora):
    meta = {"class": "MetaDataset", "datasets": {"a": CLIPS}, "data_map": {"sound": ("a", "data")}}
    combined = {"class": "CombinedDataset", "datasets": {"b": meta}, "data_map": {("b", "sound"): "signal"}}
    files = {"class": "DistributeFilesDataset", "files": ["clips.zip"], "get_sub_epoch_dataset": lambda _: combined}
    assert raw_keys({"class": "MultiProcDataset", "dataset": files})["signal"].tensor.shape == (None, 5)
    assert raw_keys({"class": "PostprocessingDataset", "dataset": CLIPS, "map_seq": abs}) == {}
