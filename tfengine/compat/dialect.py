"""Give a config's code the layers, networks and tensors that it would see in RETURNN."""

import ast
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from tfengine.compat.tf1_detection import tensorflow_for
from tfengine.config import Config
from tfengine.network.protocol.contexts import LayerContext
from tfengine.network.protocol.dialect import Dialect
from tfengine.tensor import Tensor


def _legacy_module(name: str) -> Any:
    return importlib.import_module(f"tfengine.compat.legacy.{name}")


class ReturnnDialect(Dialect):
    """The dialect of configs written for RETURNN. It wraps the engine's objects in the stand-ins of `legacy`."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def identity(self) -> str:
        # The file's code decides what `tf` is, and the seed is that of `network.random`.
        code = ast.dump(self.config.source.tree) if self.config.source else ""
        return f"{self.config.typed_dict.get('random_seed')} {code}"

    def tensorflow(self, formula: str) -> Any:
        return tensorflow_for(self.config.source.tree if self.config.source else None, formula)

    def functions(self) -> Mapping[str, Any]:
        modules = [_legacy_module("functions"), _legacy_module("data")]
        return {name: getattr(module, name) for module in modules for name in module.__all__}

    def data(self, x: Tensor) -> Any:
        return _legacy_module("data").Data.of(x)

    def layer(self, output: Tensor | None, ctx: LayerContext, sources: Sequence[Tensor] = (), **options: Any) -> Any:
        return _legacy_module("views").LayerView(output, ctx, sources, self.config, options)

    def to_tensor(self, result: Any, sources: Sequence[Tensor], ctx: LayerContext) -> Any:
        return _legacy_module("data").with_known_axes(result, sources, ctx) if isinstance(result, Tensor) else result
