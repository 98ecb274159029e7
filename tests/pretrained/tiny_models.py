"""Tiny models with random weights, saved by Transformers, and a way to run our layers on token ids."""

import json

import numpy as np
import tokenizers
import torch
import transformers

from tests.networks import make_batch
from tfengine.config.keys.settings import NetworkSettings, RunSettings
from tfengine.distributed import DistributedContext
from tfengine.layers import registry
from tfengine.network.plan.planning import plan_network
from tfengine.network.protocol.layout import arrange
from tfengine.network.protocol.logits import logits_of
from tfengine.runtime.model import Model
from tfengine.tensor import TensorDict, batch_dim

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
VOCAB_SIZE = 264
"""The special tokens, the 256 bytes, and four spare rows."""
TOKENS = {"vocab_size": VOCAB_SIZE, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 24, **TOKENS}
DEFAULTS = {
    "bert": SIZES,
    "roberta": SIZES,
    "xlm-roberta": SIZES,
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24, **TOKENS},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 64, **TOKENS},
    "llama": SIZES,
    "t5": {
        "d_model": 16,
        "d_kv": 6,
        "d_ff": 24,
        "num_layers": 2,
        "num_heads": 2,
        "decoder_start_token_id": 1,
        **TOKENS,
    },
}
TEMPLATES = {"gpt2": "$A", "llama": "<s> $A", "t5": "$A </s>"}
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def save_model(folder, model_type, auto_class, *, dtype=torch.float32, shard_size="1GB", **options):
    """Write a model and a tokenizer of bytes, and return the model as Transformers loads it in float32."""
    config = transformers.AutoConfig.for_model(model_type, **{**DEFAULTS[model_type], **options})
    auto = getattr(transformers, f"AutoModel{auto_class}")
    torch.manual_seed(0)
    model = auto.from_config(config)
    if model_type == "t5" and options.get("tie_word_embeddings") is False:  # it ties them whatever the option says
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    for parameter in model.parameters():  # biases of 0 and scales of 1 would hide mistakes
        noise = torch.randn_like(parameter)
        parameter.data = noise * 0.3 if parameter.ndim > 1 else parameter.data + noise * 0.1
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    save_tokenizer(folder, TEMPLATES.get(model_type, "<s> $A </s>"))
    return auto.from_pretrained(folder, dtype=torch.float32).eval()


def save_tokenizer(folder, template):
    symbols = [*SPECIAL, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({symbol: i for i, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        template, special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(f"{folder}/tokenizer.json")


def load_peer(folder, auto_class):
    """Return a folder's model as Transformers loads it, which has to find each weight and no other."""
    model, report = getattr(transformers, f"AutoModel{auto_class}").from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.eval()


def token_ids(folder, text):
    return tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def random_ids(*lengths, seed=0):
    random = np.random.default_rng(seed)
    return [random.integers(4, 260, length) for length in lengths]


def run_layer(model, layer, *, search=False, native=True, sizes=(), **seqs):
    """Return a layer's output, or its logits if it has any, for each sequence of one padded batch."""
    size = model.files.config.size("vocab_size")
    keys = {key: {"dim": size, "sparse": True} for key in {"classes", *seqs}} | dict(sizes)
    plan = plan_network(NetworkSettings(network=model.network()), TensorDict(keys), registry, [layer], search=search)
    with Model(plan, RunSettings(native_kernels=native), DistributedContext(), logs_device=False) as session:
        session.set_values(lambda: ({name: model.weights.read(name) for name in plan.variables}, 0))
        x = session.emit(training=False).outputs[plan.output_paths[layer]]
        with session.graph.as_default():
            raw = logits.raw if (logits := logits_of(x.raw_tensor)) else x.raw_tensor
            raw = arrange(raw, x.dims, sorted(x.dims, key=lambda dim: dim != batch_dim))
        values, lengths = session.run([raw, list(x.lengths.values())], make_batch(**seqs), 0)
    return [row[: lengths[0][index]] if lengths else row for index, row in enumerate(values)]


def batch_of_one(ids):
    return torch.tensor(np.asarray(ids))[None]
