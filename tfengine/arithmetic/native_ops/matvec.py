"""Tell the contractions that are matrix-vector products. They have a kernel that copies nothing."""

from collections.abc import Hashable, Sequence

from tfengine.arithmetic.plain import Operand


def long_axes(operand: Operand) -> list[Hashable]:
    """Return the axes of an operand, in order, without those that always have size 1."""
    raw, axes = operand
    return [axis for axis, size in zip(axes, raw.shape, strict=True) if size != 1]


def is_matvec(vectors: Operand, matrices: Operand, output: Sequence[Hashable]) -> bool:
    """Whether the kernel applies: it sums over one axis, and reads and writes rows that are dense in memory.

    Only static shapes decide, so a sequence's result does not depend on its batch.
    """
    of_vectors, of_matrices = long_axes(vectors), long_axes(matrices)
    summed = [axis for axis in of_matrices if axis not in output]
    if len(summed) != 1 or not set(of_vectors) < set(of_matrices) or of_matrices[-1] != matrices[1][-1]:
        return False
    last = of_matrices[-1]
    if last in summed:
        return of_vectors[-1:] == [last]
    return last not in of_vectors and [axis for axis in output if axis in of_matrices][-1] == last
