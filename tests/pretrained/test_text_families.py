"""Each family on tiny random weights: a padded batch against Transformers on each input alone."""

import numpy as np
import pytest
import torch

from tests.pretrained.tiny_models import batch_of_one, edit_json, random_ids, run_layer, save_model
from tfengine import pretrained

LLAMA_3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 16}


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def assert_agree(found, expected):
    assert np.ptp(expected.numpy()) > 0.01
    np.testing.assert_allclose(found, expected.numpy(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("bert", {"hidden_act": "gelu_new", "layer_norm_eps": 0.01, "type_vocab_size": 3}),
        ("distilbert", {"activation": "relu", "num_labels": 5}),
        ("roberta", {"type_vocab_size": 1, "dtype": torch.float16}),
        ("xlm-roberta", {"num_hidden_layers": 1, "pad_token_id": 3, "shard_size": "10KB"}),
    ],
)
def test_an_encoder_with_its_own_classifier(tmp_path, model_type, options):
    peer = save_model(tmp_path, model_type, "ForSequenceClassification", **options)
    model, seqs = pretrained.load(tmp_path), random_ids(9, 2, 5)
    labels = {"classes": {"dim": peer.config.num_labels, "sparse": True, "shape": ()}}
    for ids, found in zip(seqs, run_layer(model, "output", sizes=labels, data=seqs), strict=True):
        assert_agree(found, peer(batch_of_one(ids)).logits[0])


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta"])
def test_an_encoder_from_pretraining_gives_the_vectors_of_its_tokens(tmp_path, model_type):
    peer, seqs = save_model(tmp_path, model_type, "ForMaskedLM").base_model, random_ids(3, 7)
    for ids, found in zip(seqs, run_layer(pretrained.load(tmp_path), "encoder", data=seqs), strict=True):
        assert_agree(found, peer(batch_of_one(ids)).last_hidden_state[0])


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("gpt2", {}),
        ("gpt2", {"n_inner": 20, "scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False}),
        ("llama", {"num_key_value_heads": 2, "tie_word_embeddings": True, "dtype": torch.bfloat16}),
        (
            "llama",
            {"head_dim": 6, "attention_bias": True, "mlp_bias": True, "shard_size": "20KB", "num_key_value_heads": 1},
        ),
        ("llama", {"head_dim": 8, "rope_parameters": {"rope_type": "llama3", "rope_theta": 100.0, **LLAMA_3}}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 50.0, "factor": 3.0}}),
    ],
)
def test_a_language_model(tmp_path, model_type, options):
    peer = save_model(tmp_path, model_type, "ForCausalLM", **options)
    model, seqs = pretrained.load(tmp_path, max_length=12), random_ids(20, 1, 6)
    for ids, found in zip(seqs, run_layer(model, "output_beam/prob", classes=seqs), strict=True):
        assert_agree(found, peer(batch_of_one([0, *ids[:-1]])).logits[0])
    expected = peer.generate(batch_of_one([0]), max_new_tokens=12, do_sample=False)[0, 1:].tolist()
    (found,) = run_layer(model, "output", search=True, native=not options or "dtype" in options, classes=seqs[:1])
    assert found.tolist() == [label for label in expected if label != 2]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "feed_forward_proj": "gated-gelu",
            "tie_word_embeddings": False,
            "num_decoder_layers": 1,
            "relative_attention_num_buckets": 8,
            "relative_attention_max_distance": 20,
        },
    ],
)
def test_t5(tmp_path, options):
    peer = save_model(tmp_path, "t5", "ForSeq2SeqLM", **options)
    model = pretrained.load(tmp_path, max_length=10)
    sources, targets = random_ids(150, 2, 11), random_ids(4, 140, 1, seed=1)
    logits = run_layer(model, "output_beam/prob", data=sources, classes=targets)
    greedy = run_layer(model, "output", search=True, data=sources)
    for source, target, found, labels in zip(sources, targets, logits, greedy, strict=True):
        assert_agree(found, peer(batch_of_one(source), labels=batch_of_one(target)).logits[0])
        expected = peer.generate(batch_of_one(source), max_new_tokens=10, do_sample=False)[0, 1:].tolist()
        assert labels.tolist() == [label for label in expected if label != 2]


def test_the_older_spelling_of_rotary_scaling(tmp_path):
    save_model(tmp_path, "llama", "ForCausalLM", rope_parameters={"rope_type": "llama3", "rope_theta": 99.0, **LLAMA_3})
    network = pretrained.load(tmp_path).network()
    edit_json(tmp_path / "config.json", rope_parameters=None, rope_theta=99, rope_scaling={"type": "llama3", **LLAMA_3})
    assert pretrained.load(tmp_path).network() == network
