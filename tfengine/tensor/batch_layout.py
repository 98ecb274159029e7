"""BatchLayout: what the rows of the batch axis stand for, once other axes have been merged into it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tfengine.errors import UserError
from tfengine.tensor.dim import Dim


@dataclass(frozen=True)
class BatchLayout:
    """The rows of a batch. In the plain batch, each row is a sequence."""

    def lineage(self) -> list[BatchLayout]:
        """Return the plain batch, then each layout that leads to this one, and last this one."""
        return [self]

    def __str__(self) -> str:
        return "B"


@dataclass(frozen=True)
class MergedBatch(BatchLayout):
    """A batch with a row for each row of `parent` and each position along `dim`."""

    parent: BatchLayout
    dim: Dim
    dim_leads: bool = False
    """Whether the rows are ordered by their position first, rather than by their row in `parent`."""
    packed: bool = False
    """Whether the positions in the padding of `dim` have no row."""

    def lineage(self) -> list[BatchLayout]:
        return [*self.parent.lineage(), self]

    def __str__(self) -> str:
        return f"{self.dim}*{self.parent}" if self.dim_leads else f"{self.parent}*{self.dim}"


PLAIN_BATCH = BatchLayout()


def finest_batch(layouts: Iterable[BatchLayout]) -> BatchLayout:
    """Return the layout that all the others lead to, so that repeating their rows gives its rows."""
    finest = PLAIN_BATCH
    for layout in layouts:
        if finest in layout.lineage():
            finest = layout
        elif layout not in finest.lineage():
            raise UserError(
                f"its inputs have different batch axes, {finest} and {layout}. "
                "Merge or flatten them in the same way, or split one of them first."
            )
    return finest
