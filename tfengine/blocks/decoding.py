"""What the decoders share: one step of attention, and the loop around a step."""

from typing import TypedDict

from tfengine.blocks.basic import Layers, dropout_options


class LoopOptions(TypedDict, total=False):
    """The options that the decoders pass on to `decoder_loop`, which has their defaults."""

    label_smoothing: float
    target: str
    beam_size: int
    max_length: int | str | None
    end_label: int | None


def attention_weights(query: str, keys: str, size: int, *, prefix: str = "") -> Layers:
    """Return the layers "energy" and "weights" of scaled dot-product attention within a decoder loop.

    `query` is one step's, and `keys` is a whole sequence outside the loop. Both have `size` features.
    """
    axes = {"red1": "F", "red2": "F", "var1": "T", "var2": None, "add_var2_if_empty": False}
    return {
        "energy": {"class": "dot", "from": [f"base:{keys}", query], **axes},
        "weights": {"class": "softmax_over_spatial", "energy_factor": size**-0.5, "from": f"{prefix}energy"},
    }


def decoder_loop(
    step: Layers,
    encoder: str | None,
    name: str,
    *,
    dropout: float = 0.0,
    tied: bool = False,
    label_smoothing: float = 0.1,
    target: str = "classes",
    beam_size: int = 4,
    max_length: int | str | None = None,
    end_label: int | None = None,
) -> Layers:
    """Return a decoder loop around the layers of one `step`, which lead from "prev:output" to "readout".

    It adds the softmax, its loss and the beam search. A hypothesis ends with `end_label`, by default the target's own.
    If `tied`, the softmax shares its matrix with the step's layer "embedding".
    """
    default_limit = f"max_len_from('base:{encoder}') * 2 + 10" if encoder else 100
    limit = max_length or default_limit
    loss = {"target": target, "loss": "ce", "loss_opts": {"label_smoothing": label_smoothing}}
    shared = {"use_transposed_weights": True, "reuse_params": {"map": {"W": "embedding", "b": None}}} if tied else {}
    unit = step | {
        "prob": {"class": "softmax", "from": "readout", **loss, **shared, **dropout_options(dropout)},
        "output": {"class": "choice", "target": target, "beam_size": beam_size, "initial_output": 0, "from": "prob"},
        "end": {"class": "compare", "value": "end_label" if end_label is None else end_label, "from": "output"},
    }
    return {
        f"{name}_beam": {"class": "rec", "from": [], "target": target, "max_seq_len": limit, "unit": unit},
        name: {"class": "decide", "from": f"{name}_beam"},
    }
