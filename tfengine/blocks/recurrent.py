"""LSTM encoders and decoders."""

from tfengine.blocks.basic import Layers, Sources, decoder_loop, dropping, embedding, limit_for, linear


def blstm_encoder(source: str, *, depth: int, width: int, dropout: float = 0.1, name: str = "encoder") -> Layers:
    """Bidirectional LSTM layers. The output has `2 * width` features."""
    layers: Layers = {}
    below: Sources = source
    for number in range(1, depth + 1):
        lstm = {"class": "rec", "unit": "lstm", "n_out": width, "from": below, **dropping(dropout)}
        below = [f"{name}{number}_forwards", f"{name}{number}_backwards"]
        layers |= {below[0]: {**lstm, "direction": 1}, below[1]: {**lstm, "direction": -1}}
    return layers | {name: {"class": "copy", "from": below}}


def attention_decoder(
    encoder: str = "encoder",
    *,
    width: int,
    dropout: float = 0.1,
    label_smoothing: float = 0.1,
    target: str = "classes",
    beam_size: int = 4,
    max_length: int | str | None = None,
    name: str = "output",
) -> Layers:
    """An LSTM that attends to `encoder`, and gets what it found as input to its next step."""
    keys, values, size = f"{name}_keys", f"{name}_values", width // 2
    axes = {"red1": "F", "red2": "F", "var1": "T", "var2": None, "add_var2_if_empty": False}
    step = embedding("prev:output", width=width // 4) | {
        "state": {"class": "rec", "unit": "lstm", "n_out": width, "from": ["embedding", "prev:context"]},
        "query": linear("state", size),
        "energy": {"class": "dot", "from": [f"base:{keys}", "query"], **axes},
        "weights": {"class": "softmax_over_spatial", "energy_factor": size**-0.5, "from": "energy"},
        "context": {"class": "generic_attention", "weights": "weights", "base": f"base:{values}", "n_out": width},
        "readout": linear(["state", "context"], width, activation="relu", **dropping(dropout)),
    }
    outside = {keys: linear(encoder, size, **dropping(dropout)), values: linear(encoder, width, **dropping(dropout))}
    return outside | decoder_loop(
        step,
        "readout",
        name=name,
        target=target,
        beam_size=beam_size,
        max_length=max_length or limit_for(encoder),
        label_smoothing=label_smoothing,
        dropout=dropout,
    )
