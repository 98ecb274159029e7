"""Functions that treat each row of features on its own, such as activations and norms."""

from collections.abc import Callable, Hashable

from tfengine.arithmetic.shapes import shape_of
from tfengine.arithmetic.xla.buckets import FINE, bucket_of, pad_to
from tfengine.arithmetic.xla.calls import Operands, call_compiled, gradients_of
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


def has_rows(x: Raw) -> bool:
    """Return whether `by_rows` takes `x`: float32 with a static last axis."""
    return x.dtype == tf.float32 and bool(x.shape.rank) and bool(x.shape[-1])


def by_rows(function: Callable[..., Raw], x: Raw, others: Operands, **options: Hashable) -> Raw:
    """Return `function(x=x, **others, **options)`, compiled, for `x` [..., F].

    The function gets [rows, F], with rows of zeros at the end. Its gradient has to be finite on those.
    """
    rows = tf.reshape(x, [-1, x.shape[-1]])
    count = tf.shape(rows)[0]
    operands = {"x": pad_to(rows, [bucket_of(count, FINE), None]), **others}
    result = call_compiled(_forward, _backward, operands, function, *options.items())
    width = result.shape[-1]
    result = tf.reshape(tf.slice(result, [0, 0], [count, width]), [*shape_of(x)[:-1], width])
    result.set_shape([*x.shape[:-1], width])
    return result


def _forward(operands: Operands, function: Callable[..., Raw], *options: tuple[str, Hashable]) -> Raw:
    return function(**operands, **dict(options))


def _backward(
    d_output: Raw, operands: Operands, function: Callable[..., Raw], *options: tuple[str, Hashable]
) -> Operands:
    return gradients_of(lambda given: _forward(given, function, *options), operands, d_output)
