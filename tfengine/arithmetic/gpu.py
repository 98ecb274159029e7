"""The GPU back end without cuDNN."""

from dataclasses import dataclass

from tfengine.arithmetic import lattices
from tfengine.arithmetic.labels import Labels
from tfengine.arithmetic.plain import Arithmetic
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True)
class GpuArithmetic(Arithmetic):
    """Replaces the plain ops that TensorFlow runs on the host, or whose GPU kernels skip a check.

    The replacements also run on a CPU, where they are tested.
    """

    def embed(self, table: Raw, labels: Raw) -> Raw:
        """Check the labels before the lookup, because a GPU's gather returns zeros for those outside the table."""
        least, most = tf.reduce_min(labels), tf.reduce_max(labels)
        # Strings live on the host. Inside a loop, this constant would make the host take part in each iteration.
        with tf.init_scope():
            problem = tf.constant(f"its input has labels outside 0 to {table.shape[0] - 1}. Least and largest:")
        check = tf.raw_ops.Assert(condition=(least >= 0) & (most < table.shape[0]), data=[problem, least, most])
        with tf.control_dependencies([check]):
            checked = tf.identity(labels)
        return super().embed(table, checked)

    def ctc_loss(self, logits: Raw, frames: Raw, labels: Labels, *, merge_repeated: bool) -> Raw:
        return lattices.ctc_loss(logits, frames, labels, merge_repeated=merge_repeated)

    def ctc_greedy(self, logits: Raw, frames: Raw, *, merge_repeated: bool) -> Labels:
        path = Labels(tf.transpose(tf.argmax(logits, 2, tf.int32)), frames)
        dropped = tf.equal(path.values, logits.shape[2] - 1)  # the blanks
        if merge_repeated:
            dropped |= path.repeats()
        return path.without(dropped)

    def edit_distance(self, hypotheses: Labels, references: Labels) -> Raw:
        return lattices.edit_distance(hypotheses, references)
