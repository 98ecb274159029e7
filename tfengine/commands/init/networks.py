"""The lines of a config that make the network."""

import math

import numpy as np

from tfengine.commands.init.data_summary import Facts


def is_large(facts: Facts) -> bool:
    return int(facts.lengths["data"].sum()) > (2_000_000 if facts.input_sort == "audio" else 300_000)


def network_lines(facts: Facts) -> list[str]:
    if facts.kind == "lm":
        return _language_model(facts)
    width = {"transformer": 96, "classifier": 96}.get(facts.kind, 128) * (3 if is_large(facts) else 2) // 2
    heads = {"ctc": _ctc, "attention": _attention, "transformer": _transformer, "tagger": _tagger}
    parts = [*_front(facts, width), *heads.get(facts.kind, _classifier)(facts, width)]
    lines, joint = [], "="
    for part in parts:
        lines.append(part if part.startswith("#") else f"network {joint} {part}")
        joint = joint if part.startswith("#") else "|="
    return lines


def _frames_for_each_label(facts: Facts) -> float:
    """What nearly all rows have at least."""
    return float(np.quantile(facts.lengths["data"] / np.maximum(facts.lengths["classes"], 1), 0.01))


def _front(facts: Facts, width: int) -> list[str]:
    """The layers up to "input", which has `width` features in a Transformer."""
    if facts.input_sort == "text":
        return [f'embedding("data", width={width if facts.kind == "transformer" else 64}, name="input")']
    parts, source = [], "data"
    if facts.scale:
        mean, deviation = facts.scale
        formula, source = f"(source(0) {'-+'[mean < 0]} {abs(mean)}) / {deviation}", "scaled"
        parts.append(f'{{"scaled": {{"class": "eval", "eval": "{formula}", "from": "data"}}}}')
        if not facts.sizes["data"]:
            parts.append('{"frames": {"class": "expand_dims", "axis": "F", "from": "scaled"}}')
            source = "frames"
    halvings = _halvings(facts)
    if halvings:
        parts.append(f"# The strides leave one frame in {2**halvings}.")
    strides = (2,) * halvings + (1,) * (2 - halvings)
    return [*parts, f'conv_encoder("{source}", width={width}, strides={strides}, name="input")']


def _halvings(facts: Facts) -> int:
    if facts.kind == "tagger":
        return 0
    if facts.kind == "classifier":
        return sum(np.median(facts.lengths["data"]).item() >= least for least in (16, 32))
    # CTC needs a frame for each label, and one between equal labels.
    room = _frames_for_each_label(facts) / (1.5 if facts.kind == "ctc" else 0.75)
    return sum(room >= least for least in (2, 4))


def _ctc(facts: Facts, width: int) -> list[str]:
    parts, source = [], "input"
    if (repeats := math.ceil(1.5 / max(_frames_for_each_label(facts), 0.1))) > 1:
        source = "stretched"
        parts.append("# CTC needs more frames than labels.")
        options = f'"filter_size": ({repeats},), "n_out": 64, "from": "input"'
        parts.append(f'{{"stretched": {{"class": "transposed_conv", {options}}}}}')
    return [
        *parts,
        f'blstm_encoder("{source}", depth={2 + is_large(facts) * (facts.input_sort == "audio")}, width={width})',
        '{"output": {"class": "softmax", "loss": "ctc", "loss_opts": {"beam_width": 1}, "from": "encoder"}}',
    ]


def _limit(facts: Facts) -> str:
    """Empty where the decoders' own limit is enough."""
    frames, labels = (
        facts.lengths["data"] / 2 ** (facts.input_sort != "text" and _halvings(facts)),
        facts.lengths["classes"],
    )
    return f", max_length={2 * labels.max()}" if (labels > 2 * frames + 10).any() else ""


def _attention(facts: Facts, width: int) -> list[str]:
    return [
        f'blstm_encoder("input", depth={1 + is_large(facts)}, width={width})',
        f'attention_decoder("encoder", width={width}, beam_size=4{_limit(facts)})',
    ]


def _transformer(facts: Facts, width: int) -> list[str]:
    size = f"depth={2 + is_large(facts)}, width={width}"
    return [
        f'transformer_encoder("input", {size})',
        f'transformer_decoder("encoder", {size}, beam_size=4{_limit(facts)})',
    ]


def _tagger(facts: Facts, width: int) -> list[str]:
    return [
        f'blstm_encoder("input", depth={1 + is_large(facts)}, width={width}, dropout=0.2)',
        '{"output": {"class": "softmax", "loss": "ce", "dropout": 0.2, "from": "encoder"}}',
    ]


def _classifier(facts: Facts, width: int) -> list[str]:
    shape = "strides=(1,), kernel=3" if facts.unit("data") == "words" else "strides=(1, 1)"
    return [
        f'conv_encoder("input", width={width}, {shape})',
        "# The greatest value of each filter sums the sequence up.",
        '{"summary": {"class": "reduce", "mode": "max", "axis": "T", "from": "encoder"}}',
        '{"output": {"class": "softmax", "loss": "ce", "dropout": 0.1, "from": "summary"}}',
    ]


def _language_model(facts: Facts) -> list[str]:
    size = "depth=3, width=144" if is_large(facts) else "depth=2, width=96"
    return [
        'target = "data"',
        "network = transformer_decoder(",
        f'    None, {size}, target="data", label_smoothing=0, beam_size=1, max_length={facts.lengths["data"].max()}',
        ")",
        "# A search draws a new line for each row of its data.",
        'network["output_beam"]["unit"]["output"]["random_sample_scale"] = 1.0',
        "search_do_eval = False",
        "calculate_exp_loss = True  # dev_score:exp is the perplexity",
    ]
