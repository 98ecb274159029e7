"""The text of a new config. What comes from the user's files is written only as string literals."""

import json
import math
from typing import Any

import numpy as np

from tfengine import blocks
from tfengine.commands.init.data_summary import Facts
from tfengine.commands.init.networks import is_large, network_lines

_TITLES = {
    "ctc": "Bidirectional LSTMs with CTC",
    "attention": "An LSTM encoder and a decoder with attention",
    "transformer": "A Transformer",
    "lm": "A Transformer language model",
    "tagger": "A bidirectional LSTM that gives each input a tag",
    "classifier": "A convolutional classifier",
}
# The input frames or symbols that two cores train on in about three minutes.
_BUDGETS = {"audio": 3_000_000, "numbers": 3_000_000, "text": 1_000_000}
_FEWEST_PASSES, _MOST_PASSES = 8, 40


def config_text(facts: Facts, model: str) -> str:
    network = network_lines(facts)
    used = [name for name in blocks.__all__ if any(f" {name}(" in line for line in network)]
    passes, parts = schedule(facts)
    paragraphs = [
        [f'"""{_TITLES[facts.kind]}. Begun by `tfengine init {facts.kind}`, and yours to change."""'],
        [f"from tfengine.blocks import {', '.join(used)}"],
        _data_lines(facts, parts),
        network,
        _training_lines(facts, passes * parts),
        [
            "# Checkpoints. The same `tfengine train` goes on from the newest.",
            f"model = {_literal(model)}",
            'cleanup_old_models = {"keep_last_n": 5, "keep_best_n": 3, "keep": []}',
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"


def schedule(facts: Facts) -> tuple[int, int]:
    """How often training sees the data, and how many epochs each pass is cut into."""
    frames, budget = max(int(facts.lengths["data"].sum()), 1), _BUDGETS[facts.input_sort]
    return min(max(round(budget / frames), _FEWEST_PASSES), _MOST_PASSES), math.ceil(frames / (budget / 2))


def key_summary(facts: Facts, key: str) -> str:
    size, lengths, unit = facts.sizes[key], facts.lengths[key], facts.unit(key)
    if unit == "labels":
        return f"{size} classes"
    content = f"{size} labels" if unit != "frames" or key != "data" else f"{size or 1} features"
    return f"{lengths.min()} to {lengths.max()} {unit}, {content}"


def _max_seqs(facts: Facts) -> int:
    """Little data needs small batches, to make enough steps."""
    return 64 if is_large(facts) else 32 if facts.num_train > 1500 else 16 if facts.num_train > 400 else 8


def _data_lines(facts: Facts, parts: int) -> list[str]:
    lines = ["columns = {"]
    for key, options in facts.columns.items():
        lines += [f"    # {key_summary(facts, key)}", f'    "{key}": {_literal(options)},']
    layout = "".join(f', "{name}": {_literal(value)}' for name, value in facts.layout.items())
    order = {"seq_ordering": f"laplace:.{_max_seqs(facts) * 10}"} | ({"partition_epoch": parts} if parts > 1 else {})
    return [
        *lines,
        "}",
        f'manifest = {{"class": "ManifestDataset", "columns": columns{layout}}}',
        f"# {facts.num_train} rows to train on, in batches of like lengths, and {facts.num_dev} to measure progress.",
        f"train = {{**manifest, {_literal(facts.train | order)[1:]}",
        f"dev = {{**manifest, {_literal(facts.dev)[1:]}",
        "# What `tfengine search` and `forward` read: dev, or the file in ++test FILE.",
        'search_data = forward_data = {**manifest, "path": config.value("test")} if config.has("test") else "dev"',
    ]


def _training_lines(facts: Facts, epochs: int) -> list[str]:
    max_seqs = _max_seqs(facts)
    usual_length = max(float(np.quantile(lengths, 0.8)) for lengths in facts.lengths.values())
    batch_size = math.ceil(min(max_seqs * max(usual_length, 1), 20_000) / 100) * 100
    rate = 0.002 if facts.kind in ("transformer", "classifier") else 0.003
    return [
        f"batch_size, max_seqs = {batch_size}, {max_seqs}  # the most frames and sequences in a batch",
        'optimizer = {"class": "adam", "beta2": 0.98, "epsilon": 1e-8}',
        f"gradient_clip_global_norm = {5 * max_seqs}",
        f'num_epochs = config.int("num_epochs", {epochs})',
        "# The rate holds for half of the epochs, then falls towards 0.",
        f"learning_rates = [{rate} * min(1, 2 * (1 - done / num_epochs)) for done in range(num_epochs)]",
    ]


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) and value.isprintable() else repr(value)
