"""The options that the builder handles, so that no layer class has to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tfengine.errors import OptionError
from tfengine.options import check_range, parse_nested
from tfengine.tensor import Dim
from tfengine.tensor.axes import Axes


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """The options that say how a `Layer`'s sources become its one input."""

    in_dim: Dim | None = None
    dropout: float | None = None
    dropout_axis: Axes | None = None
    dropout_noise_shape: Mapping[Any, int | Literal["x"] | None] | Sequence[int | None] | None = None
    dropout_on_forward: bool = False

    def __post_init__(self) -> None:
        check_range(self, "dropout", least=0, below=1)
        if self.dropout_axis is not None and self.dropout_noise_shape:
            raise OptionError("dropout_axis", 'contradicts "dropout_noise_shape". Keep one of them.')


@dataclass(frozen=True, kw_only=True)
class UpdaterOptions:
    """The option "updater_opts". Each entry replaces the config's key of that name for the layer's parameters."""

    optimizer: str | Mapping[str, Any] | None = None
    gradient_noise: float | None = None
    gradient_clip: float | None = None
    gradient_clip_norm: float | None = None
    gradient_clip_global_norm: float | None = None

    def __post_init__(self) -> None:
        check_range(self, "gradient_noise", "gradient_clip", "gradient_clip_norm", "gradient_clip_global_norm", least=0)


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    """The options that every layer takes."""

    n_out: int | None = None
    out_dim: Dim | None = None
    out_shape: set[Any] | frozenset[Any] | Sequence[Any] | Mapping[Any, Any] | None = None
    name_scope: str | None = None
    target: str | Sequence[str] | None = None
    size_target: str | None = None
    loss: str | None = None
    loss_opts: Mapping[str, Any] | None = None
    loss_scale: float | None = None
    loss_only_on_non_search: bool = False
    L2: float | None = None
    param_variational_noise: float | None = None
    param_dropout: float | None = None
    param_dropout_min_ndim: int | None = None
    trainable: bool = True
    recompute: bool = False
    batch_norm: bool | Mapping[str, Any] | None = None
    param_device: str | None = None
    updater_opts: Mapping[str, Any] | None = None
    custom_param_importer: Literal["reset", "ifpossible", "subset"] | None = None
    is_output_layer: bool | None = None
    need_last: bool = False
    only_on_search: bool = False
    only_on_eval: bool = False
    register_as_extern_data: str | None = None
    collocate_with: str | Sequence[str] | None = None
    out_type: Mapping[str, Any] | Callable[..., Any] | None = None
    initial_output: bool | int | float | str | None = None
    reuse_params: str | Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        check_range(self, "n_out", least=1)
        check_range(self, "L2", "param_variational_noise", "param_dropout_min_ndim", least=0)
        check_range(self, "param_dropout", least=0, below=1)
        if isinstance(self.out_shape, Mapping) and self.out_shape:  # only `{}`, meant as the empty set
            raise OptionError("out_shape", "is a dict. Give a set of Dims.")
        parse_nested("updater_opts", UpdaterOptions, self.updater_opts or {})
        if self.name_scope and self.name_scope != "/" and self.name_scope.endswith("/"):
            raise OptionError("name_scope", f'"{self.name_scope}" ends in "/". Remove that.')
        if self.out_dim and self.n_out not in (None, self.out_dim.size):
            raise OptionError(
                "n_out", f'{self.n_out} contradicts "out_dim", which is {self.out_dim}. Keep one of them.'
            )
        for name in ("loss_opts", "loss_scale"):
            if getattr(self, name) is not None and not self.loss:
                raise OptionError(name, 'needs a "loss". Add one, or remove this option.')
