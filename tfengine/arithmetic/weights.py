"""The weight operand of a matmul or a convolution."""

from dataclasses import dataclass

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True)
class Weight:
    """A weight in the type and the layout in which it is stored.

    Layers pass it to the back end without reading it. The back end reads the numbers only through `as_type`, so a
    weight that is stored in another way, such as integers with a scale, is a subclass that overrides that method.
    """

    values: Raw
    transposed: bool = False
    """Whether a matrix is stored as [out, in] instead of [in, out]."""
    is_frozen: bool = False
    """A hint that its gradient will not be asked for."""

    def as_type(self, dtype: "tf.DType | str") -> Raw:
        """Return the numbers in `dtype`, in the stored layout. This adds no op if they already have that type."""
        return tf.cast(self.values, dtype)

    def matrix(self) -> Raw:
        """Return a matrix as float32 [in, out], however it is stored."""
        values = self.as_type(tf.float32)
        return tf.transpose(values) if self.transposed else values


@dataclass(frozen=True, kw_only=True)
class AdaptedWeight(Weight):
    """A frozen matrix with a LoRA adapter. `values` is `base + left @ right`, in the layout of `base`.

    `project` multiplies by the parts instead, so that the backward pass needs no gradient of the size of `base`.
    """

    base: Raw
    left: Raw
    right: Raw

    def parts(self) -> tuple[Weight, Weight, Weight]:
        """Return the frozen matrix, the factor from the input down to the rank, and the one up to the output."""
        down, up = (self.right, self.left) if self.transposed else (self.left, self.right)
        base = Weight(self.base, self.transposed, is_frozen=True)
        return base, Weight(down, self.transposed), Weight(up, self.transposed)
