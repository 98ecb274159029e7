"""LSTM encoders and decoders."""

from typing import Unpack

from tfengine.blocks.basic import Layers, Sources, dropout_options, embedding, linear
from tfengine.blocks.decoding import LoopOptions, attention_weights, decoder_loop


def blstm_encoder(source: str, *, depth: int, width: int, dropout: float = 0.1, name: str = "encoder") -> Layers:
    """Return `depth` bidirectional LSTM layers, whose output has `2 * width` features."""
    layers: Layers = {}
    below: Sources = source
    for number in range(1, depth + 1):
        lstm = {"class": "rec", "unit": "lstm", "n_out": width, "from": below, **dropout_options(dropout)}
        below = [f"{name}{number}_forwards", f"{name}{number}_backwards"]
        layers |= {below[0]: {**lstm, "direction": 1}, below[1]: {**lstm, "direction": -1}}
    return layers | {name: {"class": "copy", "from": below}}


def attention_decoder(
    encoder: str = "encoder",
    *,
    width: int,
    dropout: float = 0.1,
    tied: bool = False,
    name: str = "output",
    **loop: Unpack[LoopOptions],
) -> Layers:
    """Return an LSTM decoder that attends to `encoder`, and feeds the attention context into its next step.

    If `tied`, the embedding and the softmax share one matrix.
    """
    keys, values, size = f"{name}_keys", f"{name}_values", width // 2
    step = embedding("prev:output", width=width if tied else width // 4, scaled=tied) | {
        "state": {"class": "rec", "unit": "lstm", "n_out": width, "from": ["embedding", "prev:context"]},
        "query": linear("state", size),
        **attention_weights("query", keys, size),
        "context": {"class": "generic_attention", "weights": "weights", "base": f"base:{values}", "n_out": width},
        "readout": linear(["state", "context"], width, activation="relu", **dropout_options(dropout)),
    }
    outside = {
        keys: linear(encoder, size, **dropout_options(dropout)),
        values: linear(encoder, width, **dropout_options(dropout)),
    }
    return outside | decoder_loop(step, encoder, name, dropout=dropout, tied=tied, **loop)
