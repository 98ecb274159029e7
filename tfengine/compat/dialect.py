"""Shows a config's code the layers, networks and tensors that it would see in RETURNN."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from tfengine.compat.tf1_detection import tensorflow_for
from tfengine.config import Config
from tfengine.network.protocol.contexts import LayerContext
from tfengine.network.protocol.dialect import Dialect
from tfengine.tensor import Tensor


def _shim(name: str) -> Any:
    return importlib.import_module(f"tfengine.compat.legacy.{name}")


class ReturnnDialect(Dialect):
    def __init__(self, config: Config) -> None:
        self.config = config

    def tensorflow(self, formula: str) -> Any:
        return tensorflow_for(self.config.path, formula)

    def functions(self) -> Mapping[str, Any]:
        return {name: getattr(_shim(shim), name) for shim in ("functions", "data") for name in _shim(shim).__all__}

    def data(self, x: Tensor) -> Any:
        return _shim("data").Data.of(x)

    def layer(self, output: Tensor | None, ctx: LayerContext, sources: Sequence[Tensor] = (), **options: Any) -> Any:
        return _shim("views").LayerView(output, ctx, sources, self.config, options)

    def described(self, result: Any, sources: Sequence[Tensor], ctx: LayerContext) -> Any:
        return _shim("data").with_known_axes(result, sources, ctx) if isinstance(result, Tensor) else result
