"""From `tfengine init --from` through fine-tuning to a folder that Transformers loads, on tiny speech models."""

import functools
import re
from pathlib import Path

import pytest
import tensorflow as tf

import tfengine
from tests.pretrained import tiny_speech_models as tiny
from tests.pretrained.tiny_speech_models import ctc_transcripts, whisper_transcripts, write_manifest

FILES, LENGTHS = ["0.wav", "1.wav", "2.wav"], (6000, 4000, 9000)
DATA = ["--data", "rows.csv", "--dev", "rows.csv"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny.save_whisper(folder / "whisper", encoder_layers=1, decoder_layers=1)
    tiny.save_wav2vec2(folder / "wav2vec2", num_hidden_layers=1, mask_time_length=2)
    return folder


def init(project, *arguments, code=0):
    outcome = project.attempt("init", *arguments, "--overwrite")
    assert outcome.code == code and "Traceback" not in outcome.err, outcome.err
    return outcome.out + outcome.err


def train_and_predict(project, *overrides):
    log = project.run("train", "++num_epochs", 2, "++max_seqs", 1, *overrides).out
    first, *_, last = map(float, re.findall(r"dev_score ([\d.]+)", log))
    assert last < first
    with tfengine.load("config.py") as model:
        return model.predict(FILES)


def test_a_tuned_whisper_gives_the_same_transcripts_in_transformers(project, models):
    samples = write_manifest(["oui", "non", "peu"], LENGTHS)
    assert "Pass --language" in init(project, "--from", models / "whisper", *DATA, code=1)
    init(project, "--from", models / "whisper", "--language", "fr", *DATA)
    found = train_and_predict(project, "++learning_rate", 0.01)
    project.run("export", "--format", "huggingface", "--output", "exported")
    assert whisper_transcripts("exported", samples) == found  # the folder knows its language
    assert found != whisper_transcripts(models / "whisper", samples, language="fr")
    refusal = project.error("export", "--format", "huggingface", "--output", "other", "++pad", False)
    assert "only on padded recordings" in refusal


@pytest.mark.thorough
@pytest.mark.parametrize("family", ["whisper", "wav2vec2"])
def test_a_saved_model_transcribes_samples(project, models, family):
    (samples,) = write_manifest(["a"], LENGTHS[:1])
    init(project, "--from", models / family)
    project.run("export", "--output", "saved")
    served = tf.saved_model.load("saved").signatures["from_audio"]
    text = served(audio=tf.constant(samples[None]), audio_seq_lens=tf.constant(LENGTHS[:1]))["text"]
    peer = functools.partial(whisper_transcripts, task="transcribe") if family == "whisper" else ctc_transcripts
    assert [text[0].numpy().decode().strip()] == peer(models / family, [samples])


def test_whisper_refuses_long_recordings_and_training_without_a_language(project, models):
    write_manifest(["oui", "non"], (6000, 17000))
    message = init(project, "--from", models / "whisper", "--language", "fr", *DATA, code=1)
    assert "1.wav" in message and "at most 1 s" in message
    init(project, "--from", models / "whisper")
    assert "--window: the model takes at most 1 s" in project.error("predict", "1.wav", "--window", 2)
    write_manifest(["oui"], (6000,))
    columns = 'pretrained_model.columns(data="path", classes="text")'
    train = f'train = {{"class": "ManifestDataset", "path": "rows.csv", "columns": {columns}}}'
    project.configure(train, base=Path("config.py").read_text())
    assert "loss" in project.error("train")


@pytest.mark.parametrize(
    ("kind", "texts", "overrides"),
    [([], ["a b", "Cab", "b"], ["++dropout", 0]), (["ctc"], ["é x", "Xy?", "y"], [])],
    ids=["own head", "new head"],
)
def test_a_tuned_wav2vec2_gives_the_same_transcripts_in_transformers(project, models, kind, texts, overrides):
    samples = write_manifest(texts, LENGTHS)
    if kind:
        assert "train a new head" in init(project, "--from", models / "wav2vec2", *DATA, code=1)
    assert ("with a new head" in init(project, *kind, "--from", models / "wav2vec2", *DATA)) == bool(kind)
    found = train_and_predict(project, "++learning_rate", 0.001, *overrides)
    assert all(found)
    project.run("export", "--format", "huggingface", "--output", "exported")
    assert ctc_transcripts("exported", samples) == [text.strip() for text in found]
    init(project, "--from", "exported")
    with tfengine.load("config.py") as model:
        assert model.predict(FILES) == [text.strip() for text in found]
    change = 'columns = pretrained_model.columns(data="path", classes="text")\n'
    change += 'columns["data"]["audio"]["standardize"] = False\n'
    dev = 'dev = {"class": "ManifestDataset", "path": "rows.csv", "columns": columns}'
    project.configure(change + dev, base=Path("config.py").read_text())
    assert '"standardize" is not True' in project.error("export", "--format", "huggingface", "--output", "other")
