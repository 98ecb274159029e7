"""Compare each accelerated path with TensorFlow's plain float32 ops on the CPU, in values and gradients."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tfengine.arithmetic.attention import AttentionInputs
from tfengine.arithmetic.cudnn import CudnnArithmetic
from tfengine.arithmetic.gpu import GpuArithmetic
from tfengine.arithmetic.labels import Labels
from tfengine.arithmetic.packing import Frames
from tfengine.arithmetic.plain import Arithmetic, LstmWeights
from tfengine.arithmetic.weights import Weight
from tfengine.arithmetic.xla.back_end import XlaArithmetic
from tfengine.backend import tf
from tfengine.config.keys.settings import RunSettings
from tfengine.errors import UserError
from tfengine.runtime.hardware import choose_arithmetic
from tfengine.tensor.tensor import Raw

_FLOAT32_TOLERANCE = 1e-4
_MATMUL_TOLERANCES: dict[Literal["bfloat16", "float16"], float] = {
    "float16": 0.01,
    "bfloat16": 0.05,
}  # their mantissas have 10 and 7 bits
_TF32_TOLERANCE = _MATMUL_TOLERANCES["float16"]  # a GPU rounds the inputs of a float32 matmul to 10 bits
_LENGTHS = (17, 24, 0, 9)

_REINSTALL = 'Update the NVIDIA driver, and install CUDA and cuDNN with: pip install "tfengine[gpu]".'
_PLAIN_OPS = "Set native_kernels = False, which is slower."


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The result of comparing one accelerated implementation with the reference."""

    name: str
    compared: str
    """Which implementation ran, and where."""
    error: float
    """The largest difference in any result, relative to that result's largest value. Infinite if the path failed."""
    tolerance: float
    remedy: str
    """What to do if the comparison has failed. It begins with the cause if the implementation failed to run."""

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


class _Inputs:
    """Makes the same random inputs for each graph. They are fed, since constants would be folded on the CPU."""

    def __init__(self) -> None:
        self.feed: dict[Raw, np.ndarray] = {}
        self._random = np.random.default_rng(0)

    def floats(self, *shape: int, scale: float = 0.5) -> Raw:
        return self._placeholder_for(self._random.uniform(-scale, scale, shape).astype(np.float32))

    def labels(self, *shape: int, classes: int) -> Raw:
        return self._placeholder_for(self._random.integers(classes, size=shape, dtype=np.int32))

    def lengths(self, values: Sequence[int]) -> Raw:
        return self._placeholder_for(np.array(values, np.int32))

    def _placeholder_for(self, value: np.ndarray) -> Raw:
        placeholder = tf.compat.v1.placeholder(value.dtype, value.shape)
        self.feed[placeholder] = value
        return placeholder


_Probe = Callable[[Arithmetic, _Inputs], list[Raw]]
"""A function that builds some ops on a small padded batch, and returns their results and gradients."""


def compare_accelerated_paths(settings: RunSettings, session_config: Any) -> Iterator[Comparison]:
    """Yield a comparison for each accelerated implementation on the device that `session_config` selects.

    An implementation that fails to run is reported as a failed comparison.
    """
    every_probe: list[_Probe] = [_lstm, _attention, _ctc]
    expected: dict[_Probe, list[np.ndarray]] = {
        probe: _run(probe, Arithmetic(), session_config, "/CPU:0") for probe in every_probe
    }

    def compare(
        name: str, compared: str, arithmetic: Arithmetic, probes: list[_Probe], limit: float, remedy: str
    ) -> Comparison:
        try:
            found = [result for probe in probes for result in _run(probe, arithmetic, session_config, None)]
            error = _largest_error(found, [result for probe in probes for result in expected[probe]])
        except tf.errors.OpError as failure:
            error, remedy = math.inf, f"It fails with {type(failure).__name__} ({_cause(failure)}). {remedy}"
        return Comparison(name=name, compared=compared, error=error, tolerance=limit, remedy=remedy)

    has_gpu = bool(session_config.device_count["GPU"])
    if has_gpu:
        slower = f"{_REINSTALL} Until then, LSTMs use slower ops."
        yield compare("LSTM", "cuDNN on the GPU", CudnnArithmetic(), [_lstm], _TF32_TOLERANCE, slower)
        yield compare("LSTM", "TensorFlow's ops on the GPU", GpuArithmetic(), [_lstm], _TF32_TOLERANCE, _REINSTALL)
        yield compare(
            "attention", "TensorFlow's ops on the GPU", GpuArithmetic(), [_attention], _TF32_TOLERANCE, _REINSTALL
        )
        xla, remedy = XlaArithmetic(for_lstms=GpuArithmetic()), "Do not set native_kernels = True on this machine."
        yield compare("attention", "XLA on the GPU", xla, [_attention], _TF32_TOLERANCE, remedy)
        yield compare(
            "CTC", "loss, greedy decoding and edits on the GPU", GpuArithmetic(), [_ctc], _FLOAT32_TOLERANCE, _REINSTALL
        )
    else:
        if settings.native_kernels is not False:
            try:
                native = choose_arithmetic(
                    replace(settings, native_kernels=True, mixed_precision=None, quantize=None), session_config
                )
            except UserError as error:
                remedy = f"{error} {_PLAIN_OPS}"
                yield Comparison(name="kernels", compared="compiling", error=math.inf, tolerance=0, remedy=remedy)
            else:
                yield compare("LSTM", "the compiled kernels", native, [_lstm], _FLOAT32_TOLERANCE, _PLAIN_OPS)
                yield compare("attention", "the compiled kernels", native, [_attention], _FLOAT32_TOLERANCE, _PLAIN_OPS)
        remedy = "Reinstall TensorFlow."
        yield compare("CTC", "the GPU's algorithm, run on the CPU", GpuArithmetic(), [_ctc], _FLOAT32_TOLERANCE, remedy)
    for precision, tolerance in _MATMUL_TOLERANCES.items():
        arithmetic = choose_arithmetic(
            replace(settings, native_kernels=None, mixed_precision=precision, quantize=None), session_config
        )
        compared = f"LSTM and attention in {precision} on the {'GPU' if has_gpu else 'CPU'}"
        remedy = f'Do not set mixed_precision = "{precision}" on this machine.'
        yield compare("mixed precision", compared, arithmetic, [_lstm, _attention], tolerance, remedy)


def _run(probe: _Probe, arithmetic: Arithmetic, session_config: Any, device: str | None) -> list[np.ndarray]:
    with tf.Graph().as_default(), tf.device(device), tf.compat.v1.Session(config=session_config) as session:
        inputs = _Inputs()
        return session.run(probe(arithmetic, inputs), inputs.feed)


def _largest_error(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """Return the largest difference between two lists of arrays, relative to each expected array's largest value."""
    errors = [
        np.abs(ours - plain).max() / np.abs(plain).max() if ours.shape == plain.shape else math.inf
        for ours, plain in zip(found, expected, strict=True)
    ]
    return float(np.max(errors)) if np.isfinite(errors).all() else math.inf


def _cause(failure: Any) -> str:
    """Return the line of a TensorFlow error that states its cause, without the op's name and the Python stack."""
    around = (" ", "\t", "Graph execution", "Detected at", "Node:")
    return next((line for line in failure.message.splitlines() if line and not line.startswith(around)), "")[:200]


def _lstm(arithmetic: Arithmetic, inputs: _Inputs) -> list[Raw]:
    """Return the outputs [T, B, D] of an LSTM in both directions, and their gradients."""
    steps, rows, depth, width = max(_LENGTHS), len(_LENGTHS), 24, 32
    x, lengths = inputs.floats(steps, rows, depth), inputs.lengths(_LENGTHS)
    params = [inputs.floats(*shape, 4 * width, scale=0.3) for shape in ([depth], [], [width])]
    weights = LstmWeights(Weight(params[0]), params[1], Weight(params[2]))
    directions = [Frames(x, lengths, time_major=True, reverse=reverse) for reverse in (False, True)]
    outputs = [arithmetic.lstm(frames, weights, training=True) for frames in directions]
    return [*outputs, *tf.gradients(outputs, [x, *params], [inputs.floats(steps, rows, width) for _ in outputs])]


def _attention(arithmetic: Arithmetic, inputs: _Inputs) -> list[Raw]:
    """Return the output [B, T, heads, D] of a layer norm, projection and self-attention, and its gradients."""
    steps, rows, heads, size = max(_LENGTHS), len(_LENGTHS), 4, 8
    width = heads * size
    x, scale, bias = inputs.floats(rows, steps, width), inputs.floats(width), inputs.floats(width)
    weights = inputs.floats(width, 3 * width)
    projected = arithmetic.project(arithmetic.layer_norm(x, scale, bias, 1e-6), Weight(weights))
    queries, keys, values = tf.unstack(tf.reshape(projected, [rows, steps, 3, heads, size]), axis=2)
    heads_of_x = AttentionInputs(queries, keys, values)
    output = arithmetic.attention(heads_of_x, scale=size**-0.5, key_lengths=inputs.lengths(_LENGTHS)).output
    return [output, *tf.gradients(output, [x, scale, bias, weights], inputs.floats(rows, steps, width))]


def _ctc(arithmetic: Arithmetic, inputs: _Inputs) -> list[Raw]:
    """Return the CTC losses [B], their gradient, the greedy decoding, and its edit distances [B]."""
    rows, classes = len(_LENGTHS), 4
    logits, frames = inputs.floats(max(_LENGTHS) + 1, rows, classes + 1, scale=3), inputs.lengths(_LENGTHS)
    labels = Labels(inputs.labels(rows, 8, classes=classes), inputs.lengths([8, 5, 0, 0]))
    losses = arithmetic.ctc_loss(logits, frames, labels, merge_repeated=True)
    best = arithmetic.ctc_greedy(logits, frames, merge_repeated=True)
    decoded = tf.where(best.valid(), best.values, -1)
    return [losses, *tf.gradients(losses, logits), decoded, arithmetic.edit_distance(best, labels)]
