"""Turn the short description of an array, such as `{"dim": 50, "sparse": True}`, into Dims."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tfengine.errors import OptionError
from tfengine.options import check_range
from tfengine.tensor.dim import Dim, DimKind, batch_dim


@dataclass(frozen=True, kw_only=True)
class Shorthand:
    """Describes axes by plain sizes. `shape` leaves out the batch axis, and the `*_axis` positions count it."""

    dim: int | None = None
    shape: Sequence[int | None] | None = None
    sparse: bool = False
    dim_tags: Sequence[Dim] | None = None
    batch_dim_axis: int | None = 0
    time_dim_axis: int | Literal["auto"] | None = "auto"
    feature_dim_axis: int | Literal["auto"] | None = "auto"
    same_dim_tags_as: Mapping[Any, Dim] | None = None
    version: Literal[1] = 1
    """Serialised configs state it. It means that the time and feature axes have defaults."""

    def __post_init__(self) -> None:
        check_range(self, "dim", "shape", least=1)

    def dims(self, owner: str) -> list[Dim]:
        """Return the Dims of all axes. Those that are generated are named after `owner`."""
        if self.dim_tags is not None:
            return list(self.dim_tags)
        shape = self._default_shape() if self.shape is None else self.shape
        dims = []
        for axis, size in enumerate(shape):
            if size is not None and axis == len(shape) - 1 and not self.sparse:
                dims.append(Dim.generate(owner, "feature", size, DimKind.Feature))
            else:
                role = "time" if size is None and None not in shape[:axis] else f"axis{axis}"
                dims.append(Dim.generate(owner, role, size, DimKind.Spatial))
        if self.batch_dim_axis is not None:
            dims.insert(self.batch_dim_axis, batch_dim)
        for place, dim in (self.same_dim_tags_as or {}).items():
            dims[self._position(place, dims)] = dim
        return dims

    def _default_shape(self) -> list[int | None]:
        time: list[int | None] = [] if self.time_dim_axis is None else [None]
        if self.sparse or self.feature_dim_axis is None:
            return time
        if self.dim is None:
            raise OptionError("dim", 'missing. Give the number of features as "dim", or the axes as "shape" or "dims".')
        return [*time, self.dim]

    @staticmethod
    def _position(place: object, dims: Sequence[Dim]) -> int:
        dynamic = [axis for axis, dim in enumerate(dims) if dim.is_dynamic()]
        if isinstance(place, int) and -len(dims) <= place < len(dims):
            return place
        if str(place).lower() in ("t", "time") and dynamic:
            return dynamic[0]
        if str(place).lower() in ("f", "feature"):
            return -1
        raise OptionError("same_dim_tags_as", f'{place!r} is not an axis of {dims}. Use "T", "F" or a position.')
