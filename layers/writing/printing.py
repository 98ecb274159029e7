"""Writing values to the log while the graph runs."""

import itertools
import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TextIO, final

import numpy as np

from tfengine.backend import tf
from tfengine.layers.axes.indexing import only_source
from tfengine.network.protocol.capabilities import HasSideEffects
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import MultiSourceLayer, Plan
from tfengine.network.protocol.logits import logits_of, with_logits
from tfengine.network.protocol.padding import padding_safe_ops
from tfengine.options import check_range
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw

log = logging.getLogger(__name__)


def print_values(
    raw: Raw, items: Sequence[Any], *, edge_items: int = 3, times: int | None = None, file: TextIO | None = None
) -> Raw:
    """Return `raw`, behind an op that writes `items`, tensors or not, to the log or to `file`.

    A long axis shows `edge_items` entries at each end. Only the first `times` calls write, by default all.
    """
    calls = itertools.count()

    def write(*arrays: np.ndarray) -> bool:
        if times is None or next(calls) < times:
            texts = (_as_text(array, edge_items) for array in arrays)
            line = " ".join(next(texts) if tf.is_tensor(item) else str(item) for item in items)
            if file is None:
                log.info(line)
            else:
                print(line, file=file, flush=True)
        return True

    with padding_safe_ops():
        written = tf.numpy_function(write, [item for item in items if tf.is_tensor(item)], tf.bool)
        with tf.control_dependencies([written]):
            result = tf.identity(raw)
            logits = logits_of(raw)
            if logits:  # a loss reads only these, and has to print too
                with_logits(result, replace(logits, raw=tf.identity(logits.raw)))
    return result


def _as_text(value: Any, edge_items: int) -> str:
    array = np.asarray(value)
    if array.dtype.kind in "OS":
        array = np.char.decode(array.astype(bytes), errors="replace")
    return np.array2string(array, sys.maxsize, edgeitems=edge_items, threshold=2 * edge_items)


@final
@dataclass(frozen=True, kw_only=True)
class PrintLayer(HasSideEffects, MultiSourceLayer):
    """Writes its name, its source with the padding, and `extra_print_args` to the log, and passes the source on.

    A long axis shows `summarize` entries at each end. Inside a loop, the layer prints only if something reads it.
    """

    layer_class = "print"
    only_copies = True

    summarize: int | None = 99
    extra_print_args: Sequence[Any] = ()

    def __post_init__(self) -> None:
        check_range(self, "summarize", least=1)

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        return Plan(output=only_source(sources))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        raw = sources[0].raw_tensor
        printed = print_values(
            raw, [f'layer "{ctx.path}":', raw, *self.extra_print_args], edge_items=self.summarize or 3
        )
        ctx.run_in_each_step(printed)
        return printed
