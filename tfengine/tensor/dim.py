"""Dim: the identity and size of one axis."""

from __future__ import annotations

import copy
import enum
import functools
import math
import numbers
import operator
import uuid
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, final

from tfengine.errors import UserError

if TYPE_CHECKING:
    from tfengine.tensor.tensor import Tensor


class DimKind(enum.Enum):
    Unspecified = enum.auto()
    Batch = enum.auto()
    Spatial = enum.auto()
    Time = Spatial
    Feature = enum.auto()


def _add(left: Any, right: Any) -> Any:
    total = left + right
    return (total + abs(total)) // 2  # max(total, 0) for ints, NumPy and TensorFlow alike


_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": _add,
    "-": lambda left, right: _add(left, -right),
    "*": operator.mul,
    "//": operator.floordiv,
    "/": lambda left, right: (left + right - 1) // right,
}


@final
class Dim:
    """One axis of a tensor. `dimension` is its size, or None if each sequence has a length of its own.

    A Dim is immutable and holds no lengths, so it outlives any graph; a `Tensor` with a value holds them.
    Dims that you create are equal only to themselves. Arithmetic gives derived Dims, which are equal
    if their formulas are: `time.ceildiv_right(2).ceildiv_right(2) == time.ceildiv_right(4)`.
    """

    Types = DimKind

    dimension: int | None
    name: str
    kind: DimKind
    generated: bool
    alias: str = ""
    """Another name, by which a description such as "stag:pool" finds it."""
    match_priority: int = 0
    """Above 0 in a copy that shares a tensor with its original, as in a square matrix. See `copy`."""
    padded_from: Dim | None = None
    """For the result of `padded`, the Dim whose padded size it has."""
    _is_padded: bool = True
    _original: Dim | None = None
    _key: Hashable
    _operation: str | None
    _operands: tuple[Dim | int, ...]

    def __init__(
        self,
        dimension: int | Tensor | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        kind: DimKind = DimKind.Unspecified,
        dyn_size_ext: Tensor | None = None,
    ) -> None:
        """A `Tensor` without a value, as `dimension` or `dyn_size_ext`, says that the lengths are [B] or a scalar."""
        sizes = dyn_size_ext
        if dimension is not None and hasattr(dimension, "dims"):
            sizes, dimension = dimension, None  # type: ignore[assignment]
        name = name or description or (sizes.name if sizes else "unnamed")
        if sizes:
            if sizes.raw_tensor is not None or dimension is not None or sizes.dims not in ((), (batch_dim,)):
                raise UserError(f'Dim "{name}" has the sizes {sizes}. They have to be [B] or a scalar, with no value.')
            vars(self).update(_is_padded=bool(sizes.dims))
        if dimension is not None and (not isinstance(dimension, numbers.Integral) or dimension < 0):
            raise UserError(
                f'Dim "{name}" has the size {dimension!r}. Give a whole number, or None for a dynamic axis.'
            )
        size = None if dimension is None else int(dimension)
        # A token rather than id(), so that a pickled copy stays the same axis.
        key = "batch" if kind is DimKind.Batch else uuid.uuid4().int
        vars(self).update(dimension=size, name=name, kind=kind, generated=False)
        vars(self).update(_key=key, _operation=None, _operands=())

    @classmethod
    def generate(cls, owner: str, role: str, size: int | None, kind: DimKind = DimKind.Unspecified) -> Dim:
        """Create a Dim for an axis that the user did not name. The same arguments give the same Dim."""
        dim = cls(size, name=f"{owner}:{role}", kind=kind)
        vars(dim).update(generated=True, _key=(owner, role, size))
        return dim

    def with_alias(self, alias: str) -> Dim:
        """Return an equal Dim that descriptions can also find by `alias`."""
        dim = copy.copy(self)
        vars(dim).update(alias=alias)
        return dim

    def with_size(self, size: int) -> Dim:
        """Return an equal Dim that is static, for an axis that the user named without knowing its size."""
        dim = copy.copy(self)
        vars(dim).update(dimension=size)
        return dim

    def copy(
        self,
        same_as_self: bool = True,
        description: str | None = None,
        kind: DimKind | None = None,
        match_priority: int | None = None,
    ) -> Dim:
        """Return an equal Dim or, without `same_as_self`, an unrelated one of the same size.

        A copy with a `match_priority` is an axis of its own that stands for this one. A tensor may have both, and an
        option that names either then selects the one with the higher priority.
        """
        if not same_as_self:
            return Dim(self.dimension, name=description or self.name, kind=kind or self.kind)
        dim = copy.copy(self if match_priority is None else self.plain)
        vars(dim).update(name=description or self.name, kind=kind or self.kind)
        if match_priority:
            vars(dim).update(match_priority=match_priority, _original=self.plain, _key=(dim._key, match_priority))
        return dim

    @property
    def plain(self) -> Dim:
        """The Dim that this one stands for: itself, unless it is a copy with a `match_priority`."""
        return self._original or self

    @property
    def description(self) -> str:
        """Another name for `name`."""
        return self.name

    @property
    def size(self) -> int | None:
        """The size of the axis, or None if it is not static. The same as `dimension`."""
        return self.dimension

    def is_batch_dim(self) -> bool:
        """Whether this is the batch axis."""
        return self.kind is DimKind.Batch

    def is_static(self) -> bool:
        """Whether the size is known before there is any data."""
        return self.dimension is not None

    def is_dynamic(self) -> bool:
        """Whether each sequence has its own length on this axis. The batch axis has none."""
        return self.dimension is None and not self.is_batch_dim()

    def has_padding(self) -> bool:
        """Whether the sequences of a batch may differ in length along this axis."""
        return self._is_padded and any(root._is_padded for root in self.dynamic_roots())

    def without_padding(self) -> Dim:
        """Return an equal dynamic Dim that is known to have one length for the whole batch."""
        dim = copy.copy(self)
        vars(dim).update(_is_padded=False)
        return dim

    def padded(self) -> Dim:
        """Return an axis on which every sequence is as long as this one is with its padding."""
        if not self.has_padding():
            return self
        dim = Dim(None, name=f"max({self.name})", kind=self.kind)
        vars(dim).update(generated=True, padded_from=self, _is_padded=False, _key=("padded", self._key))
        return dim

    def named_as(self, named: Dim) -> Dim:
        """Return the Dim that this axis has if the user calls it `named`. It stays known to have no padding."""
        if self.has_padding() or not (self.is_dynamic() and named.is_dynamic()):
            return named
        # A formula would give each sequence a length of its own again. Layers still find the axis by it.
        return self if self.is_like(named) else named.without_padding()

    def dynamic_roots(self) -> tuple[Dim, ...]:
        """Return the dynamic Dims that this one's lengths are computed from."""
        if not self._operation:
            return (self.plain,) if self.is_dynamic() else ()
        parts = [part for part in self._operands if isinstance(part, Dim)]
        return tuple(dict.fromkeys(root for part in parts for root in part.dynamic_roots()))

    def is_like(self, other: Dim) -> bool:
        """Whether both stand for one Dim, or for sums that differ only in order, padding and clamping at zero."""
        return self.plain == other.plain or _terms(self) == _terms(other)

    def summands(self) -> list[int]:
        """Return the sizes of the axes that were concatenated to make this one, or else its own size in a list."""
        dims = [part for part in self._operands if isinstance(part, Dim)]
        if self._operation == "+" and len(dims) == len(self._operands):
            return [dim.size or 0 for dim in dims]
        return [self.size or 0]

    def evaluate(self, size_of: Callable[[Dim], Any]) -> Any:
        """Compute this axis's size or lengths. `size_of` gives those of each root, as an int, an array or a tensor."""
        if self.dimension is not None:
            return self.dimension
        if not self._operation:
            return size_of(self.plain)
        values = [part if isinstance(part, int) else part.evaluate(size_of) for part in self._operands]
        return functools.reduce(_OPERATIONS[self._operation], values)

    def __add__(self, other: Dim | int) -> Dim:
        return _add_or_multiply("+", self, other)

    def __radd__(self, other: int) -> Dim:
        return _add_or_multiply("+", self, other)

    def __sub__(self, other: Dim | int) -> Dim:
        """Return an axis that is shorter by `other`. Its lengths are clamped at zero."""
        if not isinstance(other, Dim):
            return _add_or_multiply("+", self, -other)
        return _cancel("+", self, other, at_start=False) or _derive("-", self, other)

    sub_right = __sub__

    def sub_left(self, other: Dim | int) -> Dim:
        """Return this axis without `other` at its start: `(a + b).sub_left(a) == b`."""
        return _cancel("+", self, other, at_start=True) or self - other

    def __mul__(self, other: Dim | int) -> Dim:
        return _add_or_multiply("*", self, other)

    def __rmul__(self, other: int) -> Dim:
        return _add_or_multiply("*", self, other)

    def __floordiv__(self, other: Dim | int) -> Dim:
        return _divide("//", self, other)

    def ceildiv_right(self, other: Dim | int) -> Dim:
        """Return an axis whose size is this one's divided by `other`, rounded up."""
        return _divide("/", self, other)

    div_right = __truediv__ = __floordiv__

    def div_left(self, other: Dim | int) -> Dim:
        """Return this axis without its outer factor `other`: `(a * b).div_left(a) == b`."""
        return _cancel("*", self, other, at_start=True) or self // other

    def ceildiv_left(self, other: Dim | int) -> Dim:
        """Like `div_left`, but rounded up."""
        return _cancel("*", self, other, at_start=True) or self.ceildiv_right(other)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a Dim is immutable, so {name} cannot be set. Make a new Dim.")

    def __repr__(self) -> str:
        if self.is_batch_dim():
            return "B"
        return self.name if self.dimension is None else f"{self.name}({self.dimension})"


batch_dim = Dim(None, name="batch", kind=DimKind.Batch)
single_step_dim = Dim.generate("loop", "single-step", 1, DimKind.Spatial)
"""As the option "axis" of a layer with state: its input is one step, and has no time axis."""


def _derive(operation: str, *operands: Dim | int) -> Dim:
    """Create the Dim that results from `operation` on `operands`, without simplifying."""
    dims = [part for part in operands if isinstance(part, Dim)]
    sizes = [part if isinstance(part, int) else part.dimension for part in operands]
    size = None if None in sizes else functools.reduce(_OPERATIONS[operation], sizes)
    names = [_operand_name(part) for part in operands]
    kind = DimKind.Feature if any(dim.kind is DimKind.Feature for dim in dims) else dims[0].kind
    dim = Dim(size, name=operation.join(names).replace("+-", "-"), kind=kind)
    generated = any(part.generated for part in dims) or any(isinstance(part, int) for part in operands)
    vars(dim).update(generated=generated, _key=_formula(operation, operands), _operation=operation, _operands=operands)
    return dim


def _formula(operation: str, operands: tuple[Dim | int, ...]) -> Hashable:
    """Return what identifies a derived Dim. Neighbouring equal summands count as a multiple: `a + a == 2 * a`."""
    if operation != "+":
        return operation, operands
    terms: list[tuple[tuple[Dim | int, ...], int]] = []
    for part in operands:
        factors, count = (part,), 1
        if isinstance(part, Dim) and part._operation == "*":
            *others, last = part._operands
            factors, count = (tuple(others), last) if isinstance(last, int) else (part._operands, 1)  # type: ignore[assignment]
        if terms and terms[-1][0] == factors:
            count += terms.pop()[1]
        terms.append((factors, count))
    if len(terms) == 1:
        return "*", (*terms[0][0], terms[0][1])
    return "+", tuple(terms)


def _terms(part: Dim | int) -> dict[Dim | None, int]:
    """Return a sum as the coefficient of each Dim that is no sum or multiple itself. None has the constant."""
    if isinstance(part, int):
        return {None: part}
    if part.padded_from:
        return _terms(part.padded_from)
    operands = part._operands
    if part._operation == "*" and len(operands) == 2 and isinstance(operands[1], int):
        return {term: count * operands[1] for term, count in _terms(operands[0]).items()}
    if part._operation not in ("+", "-"):
        return {part.plain: 1}
    total: defaultdict[Dim | None, int] = defaultdict(int)
    for index, operand in enumerate(operands):
        sign = -1 if index and part._operation == "-" else 1
        for term, count in _terms(operand).items():
            total[term] += sign * count
    return {term: count for term, count in total.items() if count}


def _cancel(operation: str, dim: Dim, part: Dim | int, *, at_start: bool) -> Dim | None:
    """Return the sum or product `dim` without its first or last operands, if those make up `part`."""
    if dim._operation != operation or not isinstance(part, Dim):
        return None
    removed = part._operands if part._operation == operation else (part,)
    dims = [operand for operand in dim._operands if isinstance(operand, Dim)]
    start = 0 if at_start else len(dims) - len(removed)
    if len(dims) <= len(removed) or tuple(dims[start : start + len(removed)]) != removed:
        return None
    rest = [*dim._operands[:start], *dim._operands[start + len(removed) :]]
    return functools.reduce(operator.add if operation == "+" else operator.mul, rest)  # type: ignore[return-value]


def _operand_name(operand: Dim | int) -> str:
    if isinstance(operand, int):
        return str(operand)
    return f"({operand.name})" if operand._operation else operand.name


def _add_or_multiply(operation: str, left: Dim, right: Dim | int) -> Dim:
    """Return a sum or product as one flat formula with its constants folded. Dims keep the order of the data."""
    parts: list[Dim | int] = []
    if not isinstance(right, Dim):
        right = operator.index(right)
    for side in (left, right):
        if isinstance(side, Dim) and side.is_batch_dim():
            raise UserError("the batch axis cannot be combined with another axis.")
        if isinstance(side, Dim) and side._operation == operation and not _folding_loses_clamp(side, right):
            parts += side._operands
        else:
            parts.append(side)
    constants = [part for part in parts if isinstance(part, int)]
    dims = [part for part in parts if isinstance(part, Dim)]
    constant, neutral = (sum(constants), 0) if operation == "+" else (math.prod(constants), 1)
    if constant != neutral:
        return _derive(operation, *dims, constant)
    return dims[0] if len(dims) == 1 else _derive(operation, *dims)


def _folding_loses_clamp(dim: Dim, addend: Dim | int) -> bool:
    """Whether folding `addend` into `dim` would lose its clamp at zero: (time - 2) + 2 turns a length of 1 into 2."""
    last = dim._operands[-1]
    return isinstance(last, int) and last < 0 and not (isinstance(addend, int) and addend <= 0)


def _divide(operation: str, dim: Dim, by: Dim | int) -> Dim:
    """Return `dim` divided by `by`, simplified. The operation "//" rounds down, and "/" rounds up."""
    if isinstance(by, Dim) and dim._operation == "*" and dim._operands[-1] == by:
        return functools.reduce(operator.mul, dim._operands[:-1])  # type: ignore[return-value]
    if rest_of_product := _cancel("*", dim, by, at_start=False):
        return rest_of_product
    if isinstance(by, Dim) and by.is_dynamic():
        return _derive(operation, dim, by)
    divisor = operator.index((by.size or 0) if isinstance(by, Dim) else by)
    if divisor < 1:
        raise UserError(f"{dim} cannot be divided by {by}. Use a positive whole number.")
    if divisor == 1:
        return dim
    *rest, last = dim._operands or (dim,)
    if isinstance(last, int) and dim._operation == operation:
        return _derive(operation, *rest, last * divisor)
    if isinstance(last, int) and dim._operation == "*" and last % divisor == 0:
        return functools.reduce(operator.mul, rest, last // divisor)  # type: ignore[return-value]
    return _derive(operation, dim, divisor)
