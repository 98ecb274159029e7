"""Whisper and wav2vec 2.0 against Transformers: features, logits in a padded batch, and greedy transcripts."""

import json
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import torch
import transformers

import tfengine
from tests.pretrained import tiny_speech_models as tiny
from tests.pretrained.tiny_models import batch_of_one, edit_json, run_layer
from tests.pretrained.tiny_speech_models import RATE, ctc_transcripts, signals, whisper_transcripts
from tfengine import pretrained
from tfengine.data.corpora.audio.features import AudioFeatures
from tfengine.data.corpora.memory.values import recording_from_samples
from tfengine.data.corpora.vocabularies import make_vocabulary
from tfengine.errors import UserError
from tfengine.inference.speech.attention_times import ForcedDecoder

CONFIG = """\
from tfengine import pretrained
pretrained_model = pretrained.load({name!r}, **{options!r})
network = pretrained_model.network()
batch_size = 100_000
"""


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    return folder, tiny.save_whisper(folder)


def features_of(model, samples):
    features = AudioFeatures(model.columns(data="path")["data"]["audio"], augment=False)
    return [features.compute(recording_from_samples((signal, RATE)), "", lambda _: None) for signal in samples]


def transcripts(project, name, samples, **options):
    project.configure(base=CONFIG.format(name=str(name), options=options))
    with tfengine.load("config.py") as model:
        return model.predict([(signal, RATE) for signal in samples])


def assert_same_whisper_logits(model, peer, extractor, samples, texts, **padding):
    """Transformers takes only padded features, so its table of positions is cut to each input."""
    vocabulary, inputs = make_vocabulary(model.columns(classes="text")["classes"]["vocab"]), features_of(model, samples)
    targets, sizes = list(map(vocabulary.get_seq, texts)), {"data": {"dim": peer.config.num_mel_bins}}
    found = run_layer(model, "output_beam/prob", sizes=sizes, data=inputs, classes=targets)
    encoder, table = peer.model.encoder, peer.model.encoder.embed_positions
    for signal, features, ids, logits in zip(samples, inputs, targets, found, strict=True):
        expected = extractor(signal, sampling_rate=RATE, return_tensors="pt", **padding).input_features
        np.testing.assert_allclose(features, expected[0].T, atol=2e-4)
        encoder.config.max_source_positions = count = len(features) // 2
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(table.weight[:count])
        with torch.no_grad():
            shifted = batch_of_one([peer.config.decoder_start_token_id, *ids[:-1]])
            np.testing.assert_allclose(logits, peer(expected, decoder_input_ids=shifted).logits[0], atol=1e-3)


@pytest.mark.parametrize(
    ("pad", "options"), [(True, {}), (False, {"num_mel_bins": 128, "tie_word_embeddings": False})], ids=str
)
def test_whisper_logits(tmp_path, pad, options):
    peer, model = tiny.save_whisper(tmp_path, **options), pretrained.load(tmp_path, language="fr", pad=pad)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(tmp_path)
    padding = "max_length" if pad else "longest"
    assert_same_whisper_logits(model, peer, extractor, signals(16000, 3333, 650), ["é", "a b", ""], padding=padding)


@pytest.mark.parametrize("options", [{"language": "fr", "task": "translate"}, {"task": "transcribe"}], ids=str)
def test_whisper_transcripts(project, whisper, options):
    samples = signals(16000, 5000, 9000)
    expected = whisper_transcripts(whisper[0], samples, **options)
    assert transcripts(project, whisper[0], samples, **options) == expected
    assert all(expected)


def test_a_model_without_data_searches_and_measures_a_manifest_in_batches(project, whisper):
    samples = signals(16000, 5000, 9000)
    expected = whisper_transcripts(whisper[0], samples, language="fr", task="transcribe")
    for number, signal in enumerate(samples):
        soundfile.write(f"{number}.wav", signal, RATE, "FLOAT")
    Path("files.csv").write_text("audio\n0.wav\n1.wav\n2.wav\n")
    Path("test.csv").write_text("sentence,audio\na,0.wav\nb c,1.wav\nd,2.wav\n")
    assert project.attempt("init", "--from", whisper[0], "--language", "fr", "--overwrite").code == 0

    outcome = project.run("search", "++test", "files.csv", "++search_output_file", "found.jsonl")
    assert [json.loads(line)["text"] for line in Path("found.jsonl").read_text().splitlines()] == expected
    assert "1 step" in outcome.out + outcome.err and "batch_size" not in outcome.err
    measures = json.loads(project.run("eval", "++test", "test.csv", "--json").out)
    assert measures["wer"] == pytest.approx(jiwer.wer(["a", "b c", "d"], [" ".join(x.split()) for x in expected]))
    assert 'files.csv: has no column "classes". Add it.' in project.error("eval", "++test", "files.csv")


def test_english_whisper_has_no_language_token(project, tmp_path):
    tiny.save_whisper(folder := tmp_path / "english", multilingual=False)
    assert transcripts(project, folder, signals(7000)) == whisper_transcripts(folder, signals(7000))
    with pytest.raises(UserError, match="only transcribes English"):
        pretrained.load(folder, language="fr")


def test_whisper_targets_begin_with_the_prompt_that_a_search_forces(whisper):
    model = pretrained.load(whisper[0], language="fr")
    prompt = [tiny.FRENCH, tiny.TRANSCRIBE, tiny.NO_TIMESTAMPS]
    vocabulary = make_vocabulary(model.columns(classes="text")["classes"]["vocab"])
    assert vocabulary.get_seq("a") == [*prompt, vocabulary.ids["Ġ"], vocabulary.ids["a"], tiny.END]
    assert model.network()["output_beam"]["unit"]["output"]["prefix"] == prompt


@pytest.mark.parametrize("pad", [True, False])
def test_whisper_refuses_a_recording_that_it_cannot_take_whole(whisper, pad):
    with pytest.raises(UserError, match=r"lasts 1\.5 s, but the model takes at most 1 s"):
        features_of(pretrained.load(whisper[0], pad=pad), signals(24000))


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"scale_embedding": True}, 'option "scale_embedding"'),
        ("preprocessor_config.json", {"chunk_length": 30}, 'option "chunk_length"'),
        ("preprocessor_config.json", {"dither": 0.1}, 'option "dither"'),
        ("generation_config.json", {"language": "french"}, 'has "french", which is no code'),
    ],
)
def test_whisper_refuses_what_it_does_not_implement(tmp_path, whisper, file, changes, message):
    for path in whisper[0].glob("*.json"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    edit_json(tmp_path / file, **changes)
    with pytest.raises(UserError, match=message):
        pretrained.load(tmp_path)


def test_whisper_times_its_words_by_the_attention_that_transformers_has(project, tmp_path, whisper):
    for path in whisper[0].iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    edit_json(tmp_path / "generation_config.json", alignment_heads=[[0, 1], [1, 0]])
    project.configure(base=CONFIG.format(name=str(tmp_path), options={"language": "fr"}))
    short, long = signals(12000, 70000)
    with tfengine.load("config.py") as model:
        found, cut = model.predict([(short, RATE), (long, RATE)], details=True)
        trained = model._trained
        seq = trained.inputs.prepare((short, RATE), ["data"])
        row = trained.run([seq], ["short"])
        labels = [*row["labels"][0].tolist(), tiny.END]
        forced = ForcedDecoder(trained, trained.alignment_heads).run(row["encoded"][0], labels)
    peer = transformers.WhisperForConditionalGeneration.from_pretrained(tmp_path, attn_implementation="eager")
    given = {"decoder_input_ids": torch.tensor([[tiny.START, *labels[:-1]]]), "output_attentions": True}
    with torch.no_grad():
        expected = peer(torch.tensor(seq["data"].T[None]), **given)
    weights = [expected.cross_attentions[0][0, 1], expected.cross_attentions[1][0, 0]]
    np.testing.assert_allclose(forced.weights, np.stack(weights), atol=1e-4)
    probabilities = expected.logits[0].softmax(-1).numpy()[range(len(labels)), labels]
    np.testing.assert_allclose(forced.probabilities, probabilities, rtol=1e-3)
    for details, seconds in ((found, 0.75), (cut, 4.375)):
        times = [time for word in details["words"] for time in (word["start"], word["end"])]
        assert [word["word"] for word in details["words"]] == details["result"].split()
        assert times == sorted(times) and 0 <= times[0] < times[-1] <= seconds == details["end"]
    assert cut["words"][-1]["end"] > 3


def test_whisper_tiny_itself(project):
    name, samples = "openai/whisper-tiny", signals(20000)
    model = pretrained.load(name, language="en")
    folder = model.files.require("model.safetensors").removesuffix("model.safetensors")
    expected = whisper_transcripts(folder, samples, language="en", task="transcribe", max_new_tokens=6)
    assert transcripts(project, name, samples, language="en", max_length=6) == expected
    assert all(expected)
    peer = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    model, texts = pretrained.load(name, language="en", pad=False), ["Hello there.", "No"]
    assert_same_whisper_logits(model, peer, extractor, signals(32000, 9600), texts, padding="longest")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True, "num_conv_pos_embeddings": 5},
    ],
    ids=["group norm", "layer norm"],
)
def test_wav2vec2_logits_and_transcripts(project, tmp_path, options):
    peer, samples = tiny.save_wav2vec2(folder := tmp_path / "model", **options), signals(8000, 3333, 700)
    model, extractor = pretrained.load(folder), transformers.AutoFeatureExtractor.from_pretrained(folder)
    sizes = {"data": {"dim": 1}, "classes": {"dim": 7, "sparse": True}}
    found = run_layer(model, "output", sizes=sizes, data=features_of(model, samples))
    for signal, logits in zip(samples, found, strict=True):
        with torch.no_grad():
            expected = peer(**extractor(signal, sampling_rate=RATE, return_tensors="pt")).logits[0]
        np.testing.assert_allclose(logits, expected[:, [0, 1, 3, 4, 5, 6, 7, 2]], atol=1e-3)
    expected = ctc_transcripts(folder, samples)
    assert transcripts(project, folder, [*samples, *signals(5)]) == [*expected, ""]
    assert len(set(expected[0])) > 1


def test_wav2vec2_without_a_head_gets_a_new_one_and_adapters_are_refused(tmp_path):
    tiny.save_wav2vec2(tmp_path, "ForPreTraining")
    model = pretrained.load(tmp_path)
    assert model.columns(classes="text")["classes"]["vocab"] == "characters"
    assert "encoder2_ff_out/W" in model.weights.shapes
    assert "output/W" not in model.weights.shapes
    edit_json(tmp_path / "config.json", add_adapter=True)
    with pytest.raises(UserError, match="has adapter layers"):
        pretrained.load(tmp_path)
