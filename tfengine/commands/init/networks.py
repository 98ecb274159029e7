"""Generate the lines of a config that define its network."""

import math

import numpy as np

from tfengine.commands.init.data_summary import DataSummary


def is_large(summary: DataSummary) -> bool:
    """Return whether there is enough training data for the larger size of a model."""
    return int(summary.lengths["data"].sum()) > (2_000_000 if summary.input_kind == "audio" else 300_000)


def network_lines(summary: DataSummary) -> list[str]:
    """Return the config lines that build `network` for the summary's kind of model."""
    if summary.kind == "lm":
        return _language_model(summary)
    width = 96 if summary.kind in ("transformer", "classifier") else 128
    if is_large(summary):
        width = width * 3 // 2
    models = {
        "ctc": _ctc,
        "attention": _attention,
        "transformer": _transformer,
        "tagger": _tagger,
        "classifier": _classifier,
    }
    lines, operator = [], "="
    # Each part is a comment, or an expression for a dict of layers.
    for part in [*_front_end(summary, width), *models[summary.kind](summary, width)]:
        if part.startswith("#"):
            lines.append(part)
        else:
            lines.append(f"network {operator} {part}")
            operator = "|="
    return lines


def _frames_per_label(summary: DataSummary) -> float:
    """Return the number of input frames per label that 99 % of the rows have at least."""
    return float(np.quantile(summary.lengths["data"] / np.maximum(summary.lengths["classes"], 1), 0.01))


def _front_end(summary: DataSummary, width: int) -> list[str]:
    """Return the layers from the data up to the layer "input", which has `width` features in a Transformer."""
    if summary.input_kind == "text":
        return [f'embedding("data", width={width if summary.kind == "transformer" else 64}, name="input")']
    parts, source = [], "data"
    if summary.scale:
        mean, deviation = summary.scale
        sign = "+" if mean < 0 else "-"
        formula, source = f"(source(0) {sign} {abs(mean)}) / {deviation}", "scaled"
        parts.append(f'{{"scaled": {{"class": "eval", "eval": "{formula}", "from": "data"}}}}')
        if not summary.sizes["data"]:
            parts.append('{"frames": {"class": "expand_dims", "axis": "F", "from": "scaled"}}')
            source = "frames"
    halvings = _halvings(summary)
    if halvings:
        parts.append(f"# The strides downsample the input by {2**halvings}.")
    strides = (2,) * halvings + (1,) * (2 - halvings)
    return [*parts, f'conv_encoder("{source}", width={width}, strides={strides}, name="input")']


def _halvings(summary: DataSummary) -> int:
    """Return how often the front end halves the frame rate: 0, 1 or 2 times."""
    if summary.kind == "tagger":
        return 0
    if summary.kind == "classifier":
        max_downsampling = np.median(summary.lengths["data"]).item() / 8
    else:
        # CTC needs a frame for each label, and one between equal labels.
        max_downsampling = _frames_per_label(summary) / (1.5 if summary.kind == "ctc" else 0.75)
    if max_downsampling >= 4:
        return 2
    return 1 if max_downsampling >= 2 else 0


def _ctc(summary: DataSummary, width: int) -> list[str]:
    """Return a BLSTM with a CTC loss. The input is upsampled first if it has too few frames per label."""
    parts, source = [], "input"
    depth = 3 if is_large(summary) and summary.input_kind == "audio" else 2
    repeats = math.ceil(1.5 / max(_frames_per_label(summary), 0.1))
    if repeats > 1:
        source = "stretched"
        parts.append("# CTC needs more frames than labels.")
        options = f'"filter_size": ({repeats},), "n_out": 64, "from": "input"'
        parts.append(f'{{"stretched": {{"class": "transposed_conv", {options}}}}}')
    return [
        *parts,
        f'blstm_encoder("{source}", depth={depth}, width={width})',
        '{"output": {"class": "softmax", "loss": "ctc", "loss_opts": {"beam_width": 1}, "from": "encoder"}}',
    ]


def _max_length_argument(summary: DataSummary) -> str:
    """Return the text that passes `max_length` to a decoder, or "" if the decoder's default limit is enough."""
    frames, labels = summary.lengths["data"], summary.lengths["classes"]
    if summary.input_kind != "text":
        frames = frames / 2 ** _halvings(summary)
    return f", max_length={2 * labels.max()}" if (labels > 2 * frames + 10).any() else ""


def _attention(summary: DataSummary, width: int) -> list[str]:
    return [
        f'blstm_encoder("input", depth={2 if is_large(summary) else 1}, width={width})',
        f'attention_decoder("encoder", width={width}, beam_size=4{_max_length_argument(summary)})',
    ]


def _transformer(summary: DataSummary, width: int) -> list[str]:
    size = f"depth={3 if is_large(summary) else 2}, width={width}"
    return [
        f'transformer_encoder("input", {size})',
        f'transformer_decoder("encoder", {size}, beam_size=4{_max_length_argument(summary)})',
    ]


def _tagger(summary: DataSummary, width: int) -> list[str]:
    return [
        f'blstm_encoder("input", depth={2 if is_large(summary) else 1}, width={width}, dropout=0.2)',
        '{"output": {"class": "softmax", "loss": "ce", "dropout": 0.2, "from": "encoder"}}',
    ]


def _classifier(summary: DataSummary, width: int) -> list[str]:
    shape = "strides=(1,), kernel=3" if summary.unit("data") == "words" else "strides=(1, 1)"
    return [
        f'conv_encoder("input", width={width}, {shape})',
        "# Max pooling over time gives one vector per sequence.",
        '{"summary": {"class": "reduce", "mode": "max", "axis": "T", "from": "encoder"}}',
        '{"output": {"class": "softmax", "loss": "ce", "dropout": 0.1, "from": "summary"}}',
    ]


def _language_model(summary: DataSummary) -> list[str]:
    """Return the config lines of a decoder-only Transformer."""
    size = "depth=3, width=144" if is_large(summary) else "depth=2, width=96"
    return [
        'target = "data"',
        "network = transformer_decoder(",
        f'    None, {size}, target="data", label_smoothing=0, beam_size=1, max_length={summary.lengths["data"].max()}',
        ")",
        "# A search samples a new line for each row of its data.",
        'network["output_beam"]["unit"]["output"]["random_sample_scale"] = 1.0',
        "search_do_eval = False",
        "calculate_exp_loss = True  # dev_score:exp is the perplexity",
    ]
