"""The heavy operations as compiled kernels for a CPU, with their gradients. The sources are in `kernels/`."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, final

from tfengine.arithmetic.packing import Frames
from tfengine.arithmetic.plain import Arithmetic, Factor, LstmWeights
from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.tensor.tensor import Raw

Shape = Sequence[int | None]


@final
@dataclass(frozen=True)
class NativeArithmetic(Arithmetic):
    """Needs `compiling.load_kernels` first."""

    skips_rows = True

    def __post_init__(self) -> None:
        _register_gradients()

    def project(
        self,
        x: Raw,
        weights: Raw,
        bias: Raw | None = None,
        *,
        transposed: bool = False,
        relu: bool = False,
        needed: Raw | None = None,
        recurring: Sequence[int] = (),
    ) -> Raw:
        if x.dtype != tf.float32:
            return super().project(x, weights, bias, transposed=transposed, relu=relu)
        return _product(x, weights, bias, True if needed is None else needed, [transposed, relu, *recurring])

    def cached_attention(self, x: Raw, lineage: Raw, store: Raw, sizes: Sequence[int], needed: Raw | None) -> list[Raw]:
        """A step of self-attention in a search, with no gradient. Returns its output, `lineage` and `store`.

        `x` has a query, a key and a value for each head. `sizes` are the heads, and the sizes of a key and a value.
        Only the small `lineage`, [..., steps], has to follow its hypothesis. `store` begins empty.
        """
        inputs, shape = [x, lineage, store, True if needed is None else needed], [*x.shape[:-1], sizes[0] * sizes[2]]
        output, store = _run("CachedAttention", inputs, [shape, [None] * 4], sizes)
        rows = tf.shape(x)[:-1]
        own = tf.reshape(tf.range(tf.reduce_prod(rows)), rows)
        return [output, tf.concat([lineage, own[..., None]], -1), store]

    def contract(self, left: Factor, right: Factor, output: Sequence[Hashable]) -> Raw:
        sizes = dict(zip([*left[1], *right[1]], [*left[0].shape, *right[0].shape], strict=True))
        names = list(sizes)
        is_product = all(
            sizes[name] == 1 or (name in left[1]) + (name in right[1]) + (name in output) > 1 for name in names
        )
        if (
            not is_product
            or left[0].dtype != tf.float32
            or any(len(set(axes)) < len(axes) for _, axes in (left, right))
        ):
            return super().contract(left, right, output)
        return _contraction(left[0], right[0], *(list(map(names.index, axes)) for axes in (left[1], right[1], output)))

    def layer_norm(self, x: Raw, scale: Raw, bias: Raw, epsilon: float) -> Raw:
        return _run("LayerNorm", [x, scale, bias, epsilon], [x.shape])[0]

    def lstm_cell(self, of_input: Raw, of_state: Raw, cell: Raw) -> tuple[Raw, Raw]:
        output, cell, _ = _run("Cell", [of_input, of_state, cell], [cell.shape, cell.shape, of_state.shape])
        return output, cell

    def lstm(self, x: Frames, weights: LstmWeights, *, training: bool) -> Raw:
        raw, states = x.time_first(), [None, None, weights.recurrent.shape[0]]
        projected = self.project(raw, weights.input, weights.bias, needed=x.valid())
        inputs = [projected, weights.recurrent, x.lengths]
        return _run("Lstm", inputs, [states, projected.shape, states], [x.reverse])[0]


def _run(name: str, inputs: Sequence[Any], shapes: Sequence[Shape], options: Sequence[int] = ()) -> list[Raw]:
    attribute = tf.compat.v1.AttrValue(list=tf.compat.v1.AttrValue.ListValue(i=map(int, options)))
    op = tf.compat.v1.get_default_graph().create_op(
        f"Tfengine{name}", list(map(tf.convert_to_tensor, inputs)), attrs={"options": attribute}
    )
    for output, shape in zip(op.outputs, shapes, strict=True):
        output.set_shape(shape)
    return op.outputs


def _product(x: Raw, weights: Raw, bias: Raw | None, needed: Raw, options: Sequence[int]) -> Raw:
    shape = [*x.shape[:-1], weights.shape[0 if options[0] else 1]]
    return _run("Product", [x, weights, [] if bias is None else bias, needed], [shape], options)[0]


def _product_gradient(op: Any, d_y: Raw) -> list[Raw | None]:
    (x, weights, bias, needed), (transposed, relu, *_) = op.inputs, op.get_attr("options")
    d_y = _shaped_like(op.outputs[0], d_y)
    if relu:
        d_y = tf.raw_ops.ReluGrad(gradients=d_y, features=op.outputs[0])
    has_bias = bias.shape[0] != 0
    d_weights, d_bias = _run("WeightGradient", [x, d_y, needed], [weights.shape, bias.shape], [transposed, has_bias])
    return [
        _product(d_y, weights, None, needed, [not transposed, False]),
        d_weights,
        d_bias if has_bias else None,
        None,
    ]


def _contraction(left: Raw, right: Raw, *axes: Sequence[int]) -> Raw:
    sizes = dict(zip([*axes[0], *axes[1]], [*left.shape, *right.shape], strict=True))
    sizes |= {axis: size for axis, size in zip(axes[0], left.shape, strict=True) if size is not None}
    return _run(
        "Contraction", [left, right], [[sizes.get(axis, 1) for axis in axes[2]]], [*axes[0], *axes[1], *axes[2]]
    )[0]


def _contraction_gradient(op: Any, d_result: Raw) -> list[Raw]:
    (left, right), axes = op.inputs, op.get_attr("options")
    first, second = len(left.shape), len(left.shape) + len(right.shape)
    of_left, of_right, of_result = axes[:first], axes[first:second], axes[second:]
    d_result = _shaped_like(op.outputs[0], d_result)
    return [
        _contraction(d_result, right, of_result, of_right, of_left),
        _contraction(d_result, left, of_result, of_left, of_right),
    ]


def _layer_norm_gradient(op: Any, d_y: Raw) -> list[Raw | None]:
    x, scale, bias, epsilon = op.inputs
    return [*_run("LayerNormGradient", [x, scale, epsilon, d_y], [x.shape, scale.shape, bias.shape]), None]


def _cell_gradient(op: Any, d_output: Raw | None, d_cell: Raw | None, _: Raw) -> list[Raw]:
    before, (_, cell, gates) = op.inputs[2], op.outputs
    incoming = [tf.zeros_like(cell) if gradient is None else gradient for gradient in (d_output, d_cell)]
    d_gates, d_before = _run("CellGradient", [gates, before, cell, *incoming], [gates.shape, before.shape])
    return [d_gates, d_gates, d_before]


def _lstm_gradient(op: Any, d_outputs: Raw, *_: Raw) -> list[Raw | None]:
    (_, weights, lengths), (outputs, gates, cells) = op.inputs, op.outputs
    inputs, shapes = [gates, weights, lengths, outputs, cells, d_outputs], [gates.shape, weights.shape, outputs.shape]
    return [*_run("LstmGradient", inputs, shapes, op.get_attr("options"))[:2], None]


def _shaped_like(value: Raw, gradient: Raw) -> Raw:
    gradient = tf.convert_to_tensor(gradient)
    gradient.set_shape(value.shape)
    return gradient


def _refuse_second_derivative(*_: Any) -> NoReturn:
    raise UserError("the compiled kernels have no second derivatives. Set native_kernels = False.")


@functools.cache
def _register_gradients() -> None:
    gradients = {
        "Product": _product_gradient,
        "Contraction": _contraction_gradient,
        "LayerNorm": _layer_norm_gradient,
        "Cell": _cell_gradient,
        "Lstm": _lstm_gradient,
    } | {f"{name}Gradient": _refuse_second_derivative for name in ("Weight", "LayerNorm", "Cell", "Lstm")}
    for name, gradient in gradients.items():
        tf.RegisterGradient(f"Tfengine{name}")(gradient)
