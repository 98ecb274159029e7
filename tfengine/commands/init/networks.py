"""Generate the lines of a config that define its network."""

import math

import numpy as np

from tfengine.commands.init.data_summary import DataSummary
from tfengine.commands.init.hyperparameters import uses_conformer

_SIZE = "depth=depth, width=width, dropout=dropout"


def network_lines(summary: DataSummary) -> list[str]:
    """Return the config lines that build `network` for the summary's kind of model."""
    if summary.kind == "lm":
        return _language_model(summary)
    models = {
        "ctc": _ctc,
        "attention": _attention,
        "transformer": _transformer,
        "tagger": _tagger,
        "classifier": _classifier,
    }
    lines, operator = [], "="
    # Each part is a comment, or an expression for a dict of layers.
    for part in [*_front_end(summary), *models[summary.kind](summary)]:
        if part.startswith("#"):
            lines.append(part)
        else:
            lines.append(f"network {operator} {part}")
            operator = "|="
    return lines


def _frames_per_label(summary: DataSummary) -> float:
    """Return the number of input frames per label that 99 % of the rows have at least."""
    return float(np.quantile(summary.lengths["data"] / np.maximum(summary.lengths["classes"], 1), 0.01))


def _front_end(summary: DataSummary) -> list[str]:
    """Return the layers from the data up to the layer "input", which has `width` features in a Transformer."""
    if "spelling" in summary.columns:
        return [
            "# Each word gets a vector of its own, plus one from its characters.",
            'word_embedding("data", "data:spelling", width=96, dropout=0.7 * dropout, name="input")',
        ]
    if summary.input_kind == "text":
        width = "width" if summary.kind == "transformer" or summary.has_large_vocabulary else "64"
        scaled = "" if summary.unit("data") == "characters" else ", scaled=True"
        return [f'embedding("data", width={width}{scaled}, name="input")']
    if uses_conformer(summary):
        return []
    parts, source = [], "data"
    if summary.scale:
        mean, deviation = summary.scale
        sign = "+" if mean < 0 else "-"
        formula, source = f"(source(0) {sign} {abs(mean)}) / {deviation}", "scaled"
        parts.append(f'{{"scaled": {{"class": "eval", "eval": "{formula}", "from": "data"}}}}')
        if not summary.sizes["data"]:
            parts.append('{"frames": {"class": "expand_dims", "axis": "F", "from": "scaled"}}')
            source = "frames"
    if halvings := _halvings(summary):
        parts.append(f"# The strides downsample the input by {2**halvings}.")
    return [*parts, f'conv_encoder("{source}", width=width, strides={_strides(summary)}, name="input")']


def _strides(summary: DataSummary) -> tuple[int, ...]:
    halvings = _halvings(summary)
    return (2,) * halvings + (1,) * (2 - halvings)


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


def _encoder(summary: DataSummary, source: str = "input") -> str:
    """Return the call of the block that gives the layer "encoder"."""
    if uses_conformer(summary):
        return f'conformer_encoder("data", {_SIZE}, strides={_strides(summary)})'
    if summary.kind == "transformer":
        return f'transformer_encoder("{source}", {_SIZE}{_transformer_arguments(summary)})'
    return f'blstm_encoder("{source}", {_SIZE})'


def _ctc(summary: DataSummary) -> list[str]:
    """Return an encoder with a CTC loss. The input is upsampled first if it has too few frames per label."""
    parts, source = [], "input"
    repeats = math.ceil(1.5 / max(_frames_per_label(summary), 0.1))
    if repeats > 1 and not uses_conformer(summary):
        source = "stretched"
        parts.append("# CTC needs more frames than labels.")
        options = f'"filter_size": ({repeats},), "n_out": 64, "from": "input"'
        parts.append(f'{{"stretched": {{"class": "transposed_conv", {options}}}}}')
    output = '"class": "softmax", "loss": "ctc", "loss_opts": {"beam_width": beam_size}, "from": "encoder"'
    return [*parts, _encoder(summary, source), f'{{"output": {{{output}}}}}']


def _decoder_arguments(summary: DataSummary) -> str:
    """Return the text that passes a decoder its beam, its tying, and `max_length` if the default is too little."""
    frames, labels = summary.lengths["data"], summary.lengths["classes"]
    if summary.input_kind != "text":
        frames = frames / 2 ** _halvings(summary)
    limit = f", max_length={2 * labels.max()}" if (labels > 2 * frames + 10).any() else ""
    return f"beam_size=beam_size{', tied=True' if summary.has_large_vocabulary else ''}{limit}"


def _transformer_arguments(summary: DataSummary) -> str:
    """Return the arguments that suit a Transformer whose embeddings hold much of what it can memorise."""
    is_on_words = summary.has_large_vocabulary and summary.input_kind == "text"
    return ", ff_factor=2, input_dropout=dropout" if is_on_words else ""


def _attention(summary: DataSummary) -> list[str]:
    decoder = f'attention_decoder("encoder", width=width, dropout=dropout, {_decoder_arguments(summary)})'
    return [_encoder(summary), decoder]


def _transformer(summary: DataSummary) -> list[str]:
    size = _SIZE.replace("depth=depth", "depth=max(depth // 3, 1)") if uses_conformer(summary) else _SIZE
    arguments = f'"encoder", {size}{_transformer_arguments(summary)},\n    {_decoder_arguments(summary)},'
    return [_encoder(summary), f"transformer_decoder(\n    {arguments}\n)"]


def _labelling_layers(source: str) -> list[str]:
    """Return the layers that give the classes of a tagger or a classifier from `source`."""
    dropout = '"dropout": dropout, "dropout_noise_shape": {"*": None}'
    loss = '"loss": "ce", "loss_opts": {"label_smoothing": 0.1}'
    return [
        f'{{"dropped": {{"class": "copy", {dropout}, "from": "{source}"}}}}',
        f'{{"output": {{"class": "softmax", {loss}, "from": "dropped"}}}}',
    ]


def _tagger(summary: DataSummary) -> list[str]:
    return [_encoder(summary), *_labelling_layers("encoder")]


def _classifier(summary: DataSummary) -> list[str]:
    kernel = 3 if summary.unit("data") in ("words", "subwords") else 5
    dropout = ", dropout=dropout / 2" if summary.input_kind == "text" else ""
    return [
        f'conv_encoder("input", width=width, strides=(1,) * depth, kernel={kernel}{dropout})',
        "# Max pooling over time gives one vector per sequence.",
        '{"summary": {"class": "reduce", "mode": "max", "axis": "T", "from": "encoder"}}',
        *_labelling_layers("summary"),
    ]


def _language_model(summary: DataSummary) -> list[str]:
    """Return the config lines of a decoder-only Transformer."""
    tied = ", tied=True" if summary.has_large_vocabulary else ""
    return [
        'target = "data"',
        "network = transformer_decoder(",
        f"    None, {_SIZE}{_transformer_arguments(summary)}{tied},",
        f'    target="data", label_smoothing=0, beam_size=beam_size, max_length={summary.lengths["data"].max()},',
        ")",
        "# A search samples a new line for each row of its data.",
        'network["output_beam"]["unit"]["output"]["random_sample_scale"] = 1.0',
        "search_do_eval = False",
    ]
