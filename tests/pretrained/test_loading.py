"""Finding a model's files, and refusing those that cannot be run as they are meant."""

import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.pretrained.tiny_models import edit_json, save_model
from tfengine import pretrained
from tfengine.checkpoints.weights.formats import open_weights
from tfengine.errors import UserError
from tfengine.runtime.weights import variables

COMMIT = "a" * 40


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    save_model(folder / "bert", "bert", "ForSequenceClassification")
    save_model(folder / "llama", "llama", "ForCausalLM", tie_word_embeddings=True)
    save_model(folder / "shards", "bert", "", shard_size="10KB")
    return folder


@pytest.fixture
def models(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "models")


def edit_weights(folder, change):
    arrays = load_file(folder / "model.safetensors")
    save_file(change(arrays), folder / "model.safetensors")


def error_of(name, **options):
    with pytest.raises(UserError) as caught:
        _ = pretrained.load(name, **options).weights
    return str(caught.value)


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        ("bert", {"model_type": "mamba"}, "\"model_type\": 'mamba' is not supported, only 'bert'"),
        ("bert", {"auto_map": {"AutoModel": "code.Model"}}, "needs code of its own, which is never run"),
        ("bert", {"position_embedding_type": "relative_key"}, '"position_embedding_type"'),
        ("bert", {"hidden_act": "mish"}, "\"hidden_act\": 'mish' is not supported"),
        ("bert", {"hidden_size": "wide"}, '"hidden_size": expected a whole number'),
        ("bert", {"problem_type": "regression"}, '"problem_type"'),
        ("bert", {"num_hidden_layers": 3}, 'lack "bert.encoder.layer.2.attention.self.query.weight"'),
        ("bert", {"num_hidden_layers": 1}, "and 15 more, which no layer uses"),
        ("llama", {"rope_parameters": {"rope_type": "yarn"}}, "'yarn' is not supported"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantised"),
        ("llama", {"tie_word_embeddings": False}, 'lack "lm_head.weight"'),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(models, model, changes, message):
    edit_json(models / model / "config.json", **changes)
    assert message in error_of(models / model)


def test_pickled_damaged_and_incomplete_weights_are_refused(models):
    weights = models / "bert" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    assert "model.safetensors: is missing or damaged" in error_of(models / "bert")
    weights.rename(models / "bert" / "pytorch_model.bin")
    assert "Pickled weights such as pytorch_model.bin are never loaded" in error_of(models / "bert")
    shard = min((models / "shards").glob("*.safetensors"))
    shard.unlink()
    assert f"has no {shard.name}" in error_of(models / "shards")
    edit_json(models / "shards" / "model.safetensors.index.json", weight_map={"x": "../bert/x.safetensors"})
    assert "is no index of safetensors" in error_of(models / "shards")


def test_older_names_and_either_of_two_tied_arrays_load(models):
    def respell(name):
        return name.removeprefix("bert.").replace("LayerNorm.weight", "LayerNorm.gamma")

    for model, rename in (("bert", respell), ("llama", lambda name: name.replace("model.embed_tokens", "lm_head"))):
        before = pretrained.load(models / model)
        expected, identity = {name: before.weights.read(name) for name in before.variables}, before.identity
        edit_weights(models / model, lambda arrays: {rename(name): x for name, x in arrays.items()})  # noqa: B023
        after = pretrained.load(models / model)
        np.testing.assert_equal({name: after.weights.read(name) for name in after.variables}, expected)
        assert after.identity != identity
    edit_weights(models / "llama", lambda arrays: {**arrays, "model.embed_tokens.weight": arrays["lm_head.weight"] + 1})
    assert "but they differ" in error_of(models / "llama")


def test_the_cache_serves_a_pinned_model_without_a_network(models, tmp_path, monkeypatch):
    repository = tmp_path / "cache" / "models--owner--tiny"
    shutil.copytree(models / "bert", repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert pretrained.load("owner/tiny").identity == f"owner/tiny@{COMMIT}"
    assert pretrained.load("owner/tiny", COMMIT).weights.shapes["output/W"] == (16, 2)
    assert "config.json is not in the cache, and cannot be downloaded" in error_of("owner/other")
    (repository / "snapshots" / COMMIT / "model.safetensors").unlink()
    assert "model.safetensors is not in the cache" in error_of("owner/tiny", revision=COMMIT)


def test_loading_imports_no_framework(models):
    check = f"""
import sys
from tfengine import pretrained
pretrained.load({str(models / "shards")!r}).weights.read("embedding/W")
assert not {{"tensorflow", "torch", "transformers"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", check], check=True)


def test_preload_from_files_takes_safetensors(project):
    stored = {"first/W": np.random.default_rng(0).normal(size=(3, 6, 4)).astype(np.float16)}
    save_file(stored, "weights.safetensors")
    entry = {"filename": "weights.safetensors", "init_for_train": True, "ignore_missing": True}
    entry["var_name_mapping"] = {"hidden/W": "first/W"}
    project.configure(f"preload_from_files = {{'a': {entry}}}")
    project.run("train", "++num_epochs", 1, "++learning_rate", 1e-12)
    np.testing.assert_array_equal(project.checkpoint("out/model.001")["hidden/W"], stored["first/W"])
    Path("weights.safetensors").rename("model.safetensors")
    assert open_weights(".").shapes == {"first/W": (3, 6, 4)}


def test_arrays_are_freed_as_they_are_written(monkeypatch):
    monkeypatch.setattr(variables, "_GROUP_BYTES", 1)
    held, group = [], variables.Variables("test")
    monkeypatch.setattr(group, "write", lambda *_: held.append(tracemalloc.get_traced_memory()[0] // 10**6))
    tracemalloc.start()
    try:
        group.move(None, {name: np.zeros(10**6, np.uint8)[1:] for name in "abc"})
    finally:
        tracemalloc.stop()
    assert held == [3, 2, 1]
