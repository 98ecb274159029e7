"""Fixtures with two small trained models: one for speech, with CTC, and one for words, with an attention decoder."""

import contextlib
import shutil
from pathlib import Path

import pytest

import tfengine
from tests.data.corpora.samples import encoded, sound

SHARED = """\
train = dev = {"class": "ManifestDataset", "path": "train.csv", "columns": columns}
batch_size, num_epochs, learning_rate, optimizer = 200, 2, 0.03, "adam"
"""
CONFIGS = {
    "speech": """\
audio = {"sample_rate": 8000, "num_feature_filters": 6, "speed_perturbation": True, "spec_augment": True}
columns = {"data": {"column": "path", "audio": audio}, "classes": {"column": "text", "vocab": "characters"}}
network = {
    "conv": {"class": "conv", "filter_size": (3,), "padding": "same", "strides": 2, "n_out": 5, "from": "data"},
    "lstm": {"class": "rec", "unit": "lstm", "direction": -1, "n_out": 4, "from": "conv"},
    "output": {"class": "softmax", "loss": "ctc", "loss_opts": {"beam_width": 3}, "from": "lstm"},
}
""",
    "words": """\
from tfengine.blocks import attention_decoder, embedding
columns = {
    "data": {"column": "text", "vocab": "characters"},
    "classes": {"column": "phones", "vocab": {"build": "words", "eos_label": "</s>"}},
}
network = embedding(width=8) | attention_decoder("embedding", width=16, beam_size=2, dropout=0)
""",
}
ROWS = [("ab a", "A B A"), ("b", "B"), ("bä", "B E"), ("a b", "A B")]


@pytest.fixture(scope="session")
def trained_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with contextlib.chdir(folder):
        for number in range(len(ROWS)):
            Path(f"{number}.wav").write_bytes(encoded(sound(number, 0.2 + 0.07 * number)))
        rows = "".join(f"{number}.wav,{text},{phones}\n" for number, (text, phones) in enumerate(ROWS))
        Path("train.csv").write_text("path,text,phones\n" + rows, "utf-8")
        for name, text in CONFIGS.items():
            more = "num_epochs, max_seqs = 6, 1\n" if name == "words" else ""
            Path(f"{name}.py").write_text(f'{text}{SHARED}{more}model = "out/{name}"\n')
            tfengine.train(f"{name}.py")
    return folder


@pytest.fixture
def use(project, trained_folder):
    """Makes "speech" or "words" the project's trained config, with more lines if given."""
    shutil.copytree(trained_folder, project.folder, dirs_exist_ok=True)
    return lambda name, extra="": project.configure(extra, base=Path(f"{name}.py").read_text())
