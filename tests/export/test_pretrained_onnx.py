"""ONNX files of tiny pretrained models, run as the manual shows it, against Transformers."""

from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch

from tests.export.examples import DECODE, GREEDY_CTC, PRETRAINED_IDS, run_examples
from tests.pretrained import tiny_speech_models as speech
from tests.pretrained.tiny_models import batch_of_one, save_model, token_ids

TEXT = "ox aa rye"


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def export(project, *options):
    outcome = project.attempt("init", "--from", "./peer", *options, "--overwrite")
    assert outcome.code == 0, outcome.err
    project.run("export", "-o", "model.onnx")


def test_a_tagger_takes_tokens_and_word_starts(project):
    peer = save_model(Path("peer"), "roberta", "ForTokenClassification", num_hidden_layers=1)
    export(project)
    names = run_examples(PRETRAINED_IDS, text=TEXT)
    expected = peer(batch_of_one(token_ids("peer", f" {TEXT}"))).logits[:, [1, 4, 7]].softmax(-1)
    np.testing.assert_allclose(names["session"].run(["output"], names["inputs"])[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"num_hidden_layers": 1, "num_key_value_heads": 2, "dtype": torch.bfloat16}),
        pytest.param("gpt2", {"n_layer": 1}, marks=pytest.mark.thorough),
    ],
)
def test_a_language_model_scores_each_position(project, family, options):
    peer, ids = save_model(Path("peer"), family, "ForCausalLM", **options), [9, 50, 7, 7]
    export(project)
    (found,) = run_examples()["session"].run(["output"], {"classes": [[*ids, 0]], "classes_seq_lens": [5]})
    np.testing.assert_allclose(found, peer(batch_of_one([0, *ids])).logits.softmax(-1), atol=1e-5)


@pytest.mark.thorough
def test_t5_scores_the_next_token_of_each_row(project):
    peer = save_model(Path("peer"), "t5", "ForSeq2SeqLM", num_layers=1)
    export(project, "--option", "text_prefix=say: ")
    names, rows = run_examples(PRETRAINED_IDS, text=TEXT), [[9, 50, 7], []]
    sources = {name: values * 2 for name, values in names["inputs"].items()}
    (found,) = names["session"].run(None, {**sources, "classes": [rows[0], [5, 5, 5]], "classes_seq_lens": [3, 0]})
    for scores, row in zip(found, rows, strict=True):
        logits = peer(batch_of_one(token_ids("peer", f"say: {TEXT}")), decoder_input_ids=batch_of_one([1, *row])).logits
        np.testing.assert_allclose(scores, logits[0, -1].log_softmax(-1), atol=1e-4)


def test_a_loop_transcribes_with_whisper(project):
    speech.save_whisper(Path("peer"), encoder_layers=1, decoder_layers=1)
    export(project)
    (samples,) = speech.signals(6000)
    inputs = {"audio": samples[None], "audio_seq_lens": [6000]}
    names = run_examples(DECODE.replace("200", "23"), inputs=inputs)
    tokenizer = tokenizers.Tokenizer.from_str(names["about"]["tokenizers"]["classes"]["json"])
    text = tokenizer.decode(names["tokens"][names["about"]["prefix_length"] :])
    assert [text.strip()] == speech.whisper_transcripts("peer", [samples], task="transcribe") != [""]


@pytest.mark.thorough
def test_wav2vec2_transcribes_samples(project, capsys):
    speech.save_wav2vec2(Path("peer"), num_hidden_layers=1)
    export(project)
    samples = speech.write_manifest(["a"], [6000])
    Path("0.wav").rename("a.wav")
    run_examples(GREEDY_CTC)
    assert [capsys.readouterr().out.strip()] == speech.ctc_transcripts("peer", samples) != [""]
