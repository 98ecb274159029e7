"""What the builder hands to a layer or a loss."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.lengths import LengthScope
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True, kw_only=True)
class LayerContext:
    path: str
    behavior_version: int
    batch_invariant: bool


@dataclass(frozen=True, kw_only=True)
class InferContext(LayerContext):
    requested_dim: Dim | None = None
    """The feature axis that `out_dim`, `n_out` or the target asks for."""
    has_out_shape: bool = False

    @property
    def out_dim(self) -> Dim:
        if self.requested_dim is None or self.requested_dim.size is None:
            raise OptionError("n_out", 'missing. Set "n_out", "out_dim", or a "target" of known size.')
        return self.requested_dim

    @property
    def out_size(self) -> int:
        return self.out_dim.size or 0

    def new_dim(self, role: str, size: int, kind: DimKind = DimKind.Spatial) -> Dim:
        return Dim.generate(self.path, role, size, kind)


@dataclass(frozen=True)
class SequenceReport:
    """Marks sequences of the batch. The engine names them in the log or, if `fatal`, in an error."""

    layer: str
    problem: str
    marked: Raw
    fatal: bool


@dataclass(frozen=True, kw_only=True)
class Build:
    """What the layers of one pass over the network share."""

    training: bool
    seed: int
    step: Raw
    scope: LengthScope
    assignments: dict[str, Raw] = field(default_factory=dict)
    reports: list[SequenceReport] = field(default_factory=list)

    def uniform(self, shape: Raw, name: str) -> Raw:
        """Noise in [0, 1) that depends on nothing but the seed, the step and the name."""
        key = tf.constant(zlib.crc32(f"{self.seed}/{name}".encode()), tf.int64)
        return tf.random.stateless_uniform(shape, tf.stack([key, self.step]), alg="philox")


@dataclass(frozen=True, kw_only=True)
class EmitContext(LayerContext):
    build: Build
    params: Mapping[str, Raw]
    variable_names: Mapping[str, str]

    @property
    def training(self) -> bool:
        return self.build.training

    def bind(self, spec: Tensor, raw: Raw) -> Tensor:
        """`spec` with a value, and with the lengths of its dynamic axes."""
        return self.build.scope.bind(spec, raw)

    def size(self, dim: Dim) -> Raw:
        """The padded size of an axis in this batch."""
        return self.build.scope.size(dim)

    def uniform(self, shape: Raw, role: str) -> Raw:
        """Repeatable noise in [0, 1). Give each use within a layer its own role."""
        return self.build.uniform(shape, f"{self.path}/{role}")

    def assign(self, param: str, value: Raw) -> None:
        """Set a parameter that is not trained, such as a running mean, at the end of the step."""
        self.build.assignments[self.variable_names[param]] = value

    def report(self, marked: Raw, problem: str, *, fatal: bool) -> None:
        """Have the sequences named for which `marked`, of shape [B], is true."""
        self.build.reports.append(SequenceReport(self.path, problem, marked, fatal))
