"""The arithmetic that an epoch of each workload needs. Padding, masked attention and elementwise ops do not count."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workload_data import lengths_in


def _transformer(n: Any, m: Any, width: int, encoders: int, decoders: int, symbols: int) -> Any:
    weights = width**2 * (n * (12 * encoders + 2 * decoders) + m * 14 * decoders) + m * width * symbols
    return weights + 2 * width * (encoders * n * n + decoders * (m * m / 2 + m * n))


def _conformer(n: Any, _: Any) -> Any:
    frames, front = np.ceil(n / 4), 20 * 9 * 64 * 64 + 80 * 9 * 64 * 2 / 3 + 1280 * 256
    return frames * (front + 6 * (23 * 256**2 + 31 * 256 + 2 * 256 * frames) + 256 * 501)


def _g2p_attention(n: Any, m: Any) -> Any:
    encoder, decoder = 2 * 1024 * (64 + 256) + 512 * 128, 1024 * (576 + 256) + 256 * (128 + 768 + 40)
    return n * encoder + m * decoder + n * m * (128 + 512)


# A workload's file, and the multiply-adds of the forward pass on sequences with n inputs and m targets.
# A layer that reads the data counts two thirds, since it computes no gradient for its input.
_WORKLOADS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "translation": ("noise-sentences", lambda n, m: _transformer(n, m, 512, 6, 3, 8000)),
    "language_model": ("noise-texts", lambda n, _: n * (6 * (12 * 256**2 + 256 * n) + 256 * 8000)),
    "conformer": ("noise-utterances", _conformer),
    "blstm": ("noise-long", lambda n, _: n * (2048 * (40 * 2 / 3 + 256) + 4096 * (512 + 256) + 512 * 50)),
    "g2p_attention": ("g2p-train", lambda n, m: _g2p_attention(n, m) / 10),  # an epoch is a tenth of the file
    "g2p_transformer": ("g2p-train", lambda n, m: _transformer(n, m, 192, 3, 3, 40) / 10),
    "short_sequences": ("noise-short", lambda n, _: n * (3 * 40 * 16 * 2 / 3 + 16 * 50)),
}


def gigaflop_of(workload: str, folder: Path) -> float:
    """Return the GFLOP of an epoch: two operations for each multiply-add forwards, and four backwards."""
    file, multiply_adds = _WORKLOADS[workload]
    return float(6 * multiply_adds(*lengths_in(folder / f"{file}.hdf")).sum() / 1e9)
