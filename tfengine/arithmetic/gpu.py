"""The plain ops, with replacements for those that TensorFlow runs on the host, or that check less on a GPU."""

from dataclasses import dataclass

from tfengine.arithmetic import lattices
from tfengine.arithmetic.labels import Labels
from tfengine.arithmetic.plain import Arithmetic
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True)
class GpuArithmetic(Arithmetic):
    """It needs no cuDNN. All its ops also run on a CPU, where they are tested."""

    def embed(self, table: Raw, labels: Raw) -> Raw:
        """A GPU's gather gives zeros for a label outside the table, where a CPU's fails."""
        least, most = tf.reduce_min(labels), tf.reduce_max(labels)
        with tf.init_scope():  # a string lives on the host, which would have to follow each step of a loop around it
            problem = tf.constant(f"its input has labels outside 0 to {table.shape[0] - 1}. Least and largest:")
        check = tf.raw_ops.Assert(condition=(least >= 0) & (most < table.shape[0]), data=[problem, least, most])
        with tf.control_dependencies([check]):
            checked = tf.identity(labels)
        return super().embed(table, checked)

    def ctc_loss(self, logits: Raw, frames: Raw, labels: Labels, *, merge_repeated: bool) -> Raw:
        return lattices.ctc_loss(logits, frames, labels, merge_repeated=merge_repeated)

    def ctc_greedy(self, logits: Raw, frames: Raw, *, merge_repeated: bool) -> Labels:
        path = Labels(tf.transpose(tf.argmax(logits, 2, tf.int32)), frames)
        is_blank = tf.equal(path.values, logits.shape[2] - 1)
        return path.without(is_blank | path.repeats() if merge_repeated else is_blank)

    def edit_distance(self, hypotheses: Labels, references: Labels) -> Raw:
        return lattices.edit_distance(hypotheses, references)
