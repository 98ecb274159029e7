"""The edit distance between label sequences, as an error to report."""

from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.losses.frames import count_frames, frame_dims
from tfengine.network.contexts import EmitContext
from tfengine.network.layout import arrange
from tfengine.network.loss import Loss, LossSums
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class EditDistanceLoss(Loss):
    """It has no gradient. Outside search a loop's output is its target, so the error is then 0."""

    loss_class = "edit_distance"
    needs_whole_sequences = True

    def check(self, output: Tensor, target: Tensor) -> None:
        if not all(x.sparse and len(x.dims) == 2 and x.dynamic_dims for x in (output, target)):
            raise OptionError("loss", f'"edit_distance" compares two sequences of labels, found {output} and {target}.')

    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        edits = tf.edit_distance(_sparse(output), _sparse(target), normalize=False)
        return LossSums(value=None, error=tf.reduce_sum(edits), count=count_frames(target))


def _sparse(x: Tensor) -> Raw:
    labels = tf.cast(arrange(x.raw_tensor, x.dims, frame_dims(x)), tf.int32)
    return tf.RaggedTensor.from_tensor(labels, x.lengths[x.dynamic_dims[0]]).to_sparse()
