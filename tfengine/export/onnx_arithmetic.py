"""The back end of an ONNX export: the plain ops, but for those that tf2onnx translates wrongly or not at all."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import final

from tfengine.arithmetic.plain import Arithmetic, Operand
from tfengine.arithmetic.shapes import shape_of
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True)
class OnnxArithmetic(Arithmetic):
    """Spells contractions as matmuls, since tf2onnx's own rewriting of an einsum mixes up axes."""

    def contract(self, left: Operand, right: Operand, output: Sequence[Hashable]) -> Raw:
        left, right, output = (left[0], list(left[1])), (right[0], list(right[1])), list(output)  # may be strings
        both = [name for name in left[1] if name in right[1]]
        shared, summed = [name for name in both if name in output], [name for name in both if name not in output]
        rows, columns = ([name for name in own if name in output and name not in both] for _, own in (left, right))
        sizes = {name: size for raw, names in (left, right) for name, size in zip(names, shape_of(raw), strict=True)}

        def as_matrices(operand: Operand, first: list[Hashable], second: list[Hashable]) -> Raw:
            """Return the operand as [*shared, first, second]. Its other axes are summed."""
            raw, names = operand
            kept = [*shared, *first, *second]
            if others := [axis for axis, name in enumerate(names) if name not in kept]:
                raw, names = tf.reduce_sum(raw, others), [name for name in names if name in kept]
            raw = tf.transpose(raw, [names.index(name) for name in kept])
            if len(first) == len(second) == 1:
                return raw
            merged = [math.prod(sizes[name] for name in group) for group in (first, second)]
            return tf.reshape(raw, [*(sizes[name] for name in shared), *merged])

        product = tf.matmul(as_matrices(left, rows, summed), as_matrices(right, summed, columns))
        names = [*shared, *rows, *columns]
        if not len(rows) == len(columns) == 1:
            product = tf.reshape(product, [sizes[name] for name in names])
        return tf.transpose(product, [names.index(name) for name in output])

    def activate(self, name: str, x: Raw) -> Raw:
        if name == "gelu":  # TensorFlow's own uses erfc, which ONNX lacks
            return x * (tf.math.erf(x / math.sqrt(2)) + 1) * 0.5
        return super().activate(name, x)
