"""The objects that a config's code sees as `self` and `self.network`."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfengine.compat.legacy.data import Data
from tfengine.config import Config
from tfengine.errors import UserError, suggest
from tfengine.network.protocol.contexts import EmitContext, LayerContext
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw


class _View:
    """Answers an unknown attribute with an error that suggests the nearest supported one."""

    def __getattr__(self, name: str) -> Any:
        known = [other for other in dir(self) if not other.startswith("_")]
        kind = "network" if isinstance(self, NetworkView) else "layer"
        raise AttributeError(f'"{name}" of RETURNN\'s {kind} is not supported. {suggest(name, known)}')


class NetworkView(_View):
    """The supported part of RETURNN's network object."""

    def __init__(self, ctx: LayerContext, config: Config) -> None:
        self._ctx, self._config = ctx, config
        self.random = np.random.RandomState(zlib.crc32(f"{config.typed_value('random_seed')}/{ctx.path}".encode()))

    @property
    def _emitting(self) -> EmitContext:
        if not isinstance(self._ctx, EmitContext):
            raise UserError("the network has no values yet while a layer's output is only described.")
        return self._ctx

    def get_config(self) -> Config:
        return self._config

    @property
    def train_flag(self) -> bool:
        return self._emitting.training

    @property
    def global_train_step(self) -> Raw:
        return self._emitting.train_step

    def cond_on_train(self, fn_train: Callable[[], Any], fn_eval: Callable[[], Any]) -> Any:
        """Return `fn_train()` in training and `fn_eval()` otherwise. Only the chosen branch is built."""
        return fn_train() if self.train_flag else fn_eval()

    def get_data_batch_dim(self) -> Raw:
        return self._emitting.size(batch_dim)

    def get_rec_step_index(self) -> Raw:
        if self._emitting.loop_step is None:
            raise UserError('the layer is not run step by step. Keep it in its loop with "collocate_with".')
        return self._emitting.loop_step


class LayerView(_View):
    """The supported part of RETURNN's layer object: its name, network, output, sources and options."""

    def __init__(
        self,
        output: Tensor | None,
        ctx: LayerContext,
        sources: Sequence[Tensor],
        config: Config,
        options: Mapping[str, Any],
    ) -> None:
        self.name, self.network = ctx.name, NetworkView(ctx, config)
        self.output = Data.of(output) if output else None
        self.sources = [LayerView(x, ctx, (), config, {"name": x.name}) for x in sources]
        vars(self).update(options)
