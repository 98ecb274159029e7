"""In a while loop, defer the gradient of an operand that is the same in all steps, such as a weight.

TensorFlow would compute that gradient in each step, at its full size, and add it to a running sum. Here the backward
loop only records each step's other operand and incoming gradient, and one matmul after it covers all steps.

A scalar, the anchor, ties the two halves together. It is made from the operand before the loop, and each step reads it.
Its gradient is the flow of the TensorArrays, which orders the matmul after the writes.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from tfengine.arithmetic.invariants import in_graph
from tfengine.arithmetic.plain import Arithmetic, Operand
from tfengine.arithmetic.shapes import shape_of
from tfengine.arithmetic.weights import Weight
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

_STEPS = object()  # the name of the axis that counts the steps


class _Record:
    """One value of each step of a backward loop, in a TensorArray of `graph`, which is outside the loop.

    This is the kind of TensorArray that is a resource. A list would have to be a loop variable.
    """

    def __init__(self, value: Raw, step: Raw, graph: Any) -> None:
        self._dtype, self._shape, self._joined = value.dtype, value.shape[1:], None
        with in_graph(graph):
            self._handle, _ = tf.raw_ops.TensorArrayV3(size=0, dtype=value.dtype, dynamic_size=True)
        self.flow = tf.raw_ops.TensorArrayWriteV3(handle=self._handle, index=step, value=value, flow_in=1.0)

    def joined(self, flow: Raw) -> Raw:
        """After the loop, return the values of all steps, concatenated along their first axis."""
        if self._joined is None:
            joined, _ = tf.raw_ops.TensorArrayConcatV3(
                handle=self._handle, flow_in=flow, dtype=self._dtype, element_shape_except0=self._shape
            )
            self._joined = tf.ensure_shape(joined, [None, *self._shape])
        return self._joined


class DeferredGradients:
    """Emits the matmuls of one while loop of the graph `outside`. `step` is the loop's counter, from 0.

    `arithmetic` computes them, and defers nothing itself.
    """

    def __init__(self, arithmetic: Arithmetic, step: Raw, outside: Any) -> None:
        self._arithmetic, self._step, self._outside = arithmetic, step, outside
        self._backward_body = None
        self._records: dict[Any, _Record] = {}  # by value, since several matmuls may get the same gradient
        self._recorded: dict[object, list[_Record]] = {}  # by matmul

    def defers_projection(self, x: Raw, weight: Weight, bias: Raw | None) -> bool:
        """Whether `project` applies. An input with more than one row for each sequence would take too much memory.

        TensorFlow never prunes a record, so that of a frozen weight would keep the backward pass to it alive.
        """
        if weight.is_frozen:
            return False
        parameters = [weight.values] if bias is None else [weight.values, bias]
        return self._is_in_step() and len(x.shape) == 2 and all(map(self._is_invariant, parameters))

    def project(self, x: Raw, weight: Weight, bias: Raw | None, needed: Raw | None) -> Raw:
        """Return what `Arithmetic.project` does, without a ReLU."""
        parameters = [weight.values] if bias is None else [weight.values, bias]

        def project(rows: Raw, needed: Raw | None, values: Raw, bias: Raw | None = None) -> Raw:
            return self._arithmetic.project(rows, replace(weight, values=values), bias, needed=needed)

        def to_record(d_y: Raw) -> list[Raw]:
            return [d_y, x] if needed is None else [d_y, x, needed]

        def after_loop(_: Raw, d_y: Raw, rows: Raw, needed: Raw | None = None) -> list[Raw]:
            copies = list(map(tf.identity, parameters))
            return tf.gradients(project(rows, needed, *copies), copies, d_y)  # only its gradient is ever computed

        return self._defer(lambda *constants: project(x, needed, *constants), parameters, to_record, after_loop)

    def defers_contraction(self, vectors: Operand, matrices: Operand) -> bool:
        """Whether `contract` applies: each step's gradient of `matrices`, such as an encoder, is an outer product."""
        shared = set(matrices[1])
        own_sizes = [size for axis, size in zip(vectors[1], vectors[0].shape, strict=True) if axis not in shared]
        is_outer_product = all(size == 1 for size in own_sizes) and not shared <= set(vectors[1])
        return self._is_in_step() and is_outer_product and self._is_invariant(matrices[0])

    def contract(self, vectors: Operand, matrices: Operand, output: Sequence[Hashable]) -> Raw:
        """Return what `Arithmetic.contract` does."""
        raw, axes = matrices

        def to_record(d_y: Raw) -> list[Raw]:
            return [tf.reshape(value, [-1]) for value in (vectors[0], d_y)]

        def after_loop(num_steps: Raw, *flat: Raw) -> list[Raw]:
            sizes = {_STEPS: num_steps, **dict(zip(axes, shape_of(raw), strict=True))}
            left, right = (
                (tf.reshape(value, [sizes.get(axis, 1) for axis in names]), names)
                for value, names in zip(flat, ([_STEPS, *vectors[1]], [_STEPS, *output]), strict=True)
            )
            return [self._arithmetic.contract(left, right, axes)]

        def compute(constant: Raw) -> Raw:
            return self._arithmetic.contract(vectors, (constant, axes), output)

        return self._defer(compute, [raw], to_record, after_loop)

    def _is_in_step(self) -> bool:
        """Whether ops now go into the loop's body, rather than before it or into an inner loop."""
        return tf.compat.v1.get_default_graph() is self._step.graph

    def _is_invariant(self, raw: Raw) -> bool:
        return raw.graph is self._outside and raw.dtype == tf.float32

    def _defer(
        self,
        compute: Callable[..., Raw],
        invariants: Sequence[Raw],
        to_record: Callable[[Raw], list[Raw]],
        after_loop: Callable[..., list[Raw]],
    ) -> Raw:
        """Return `compute(*invariants)`.

        `to_record` maps the gradient of that result to the values that a step records. `after_loop` maps the number of
        steps and those values, each concatenated over the steps, to the gradients of the invariants.
        """
        key = object()

        def gradient_of_step(d_y: Raw) -> tuple[Raw, Raw]:
            d_y = tf.convert_to_tensor(d_y)
            d_y.set_shape(result.shape)
            records = list(map(self._record, to_record(d_y)))
            self._recorded[key] = records
            with tf.control_dependencies([record.flow for record in records]):
                return d_y, tf.constant(1.0)  # the anchor's gradient thus counts the steps

        def gradient_of_anchor(flow: Raw) -> list[Raw]:
            if key not in self._recorded:  # no gradient reaches this matmul
                return list(map(tf.zeros_like, invariants))
            return after_loop(tf.cast(flow, tf.int32), *(record.joined(flow) for record in self._recorded.pop(key)))

        with in_graph(self._outside):
            anchor = tf.custom_gradient(lambda *_: (tf.constant(0.0), gradient_of_anchor))(*invariants)
            constants = list(map(tf.stop_gradient, invariants))
        result = compute(*constants)
        return tf.custom_gradient(lambda y, _: (tf.identity(y), gradient_of_step))(result, anchor)

    def _record(self, value: Raw) -> _Record:
        """Record a value in the backward loop. Each call of `tf.gradients` builds such a loop, with its own records."""
        if (body := tf.compat.v1.get_default_graph()) is not self._backward_body:
            self._backward_body, self._records, self._recorded = body, {}, {}
        if value.ref() not in self._records:
            self._records[value.ref()] = _Record(value, self._step, self._outside)
        return self._records[value.ref()]
