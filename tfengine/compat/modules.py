"""Answer a config's `import returnn...` with our own classes. Nothing is installed under that name."""

import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfengine.data.datasets.stream_functions import LaplaceOrdering, Sequential
from tfengine.tensor import Dim, Tensor, TensorDict, batch_dim
from tfengine.training.forward import ForwardCallback


def _spatial_dim(description: str, dimension: int | None = None) -> Dim:
    return Dim(dimension, name=description, kind=Dim.Types.Spatial)


def _feature_dim(description: str, dimension: int | None) -> Dim:
    return Dim(dimension, name=description, kind=Dim.Types.Feature)


_TENSORS = {"Dim": Dim, "Tensor": Tensor, "TensorDict": TensorDict, "batch_dim": batch_dim}
_MODULES: dict[str, dict[str, Any]] = {
    "returnn": {},
    "returnn.datasets": {},
    "returnn.datasets.postprocessing": {"LaplaceOrdering": LaplaceOrdering, "Sequential": Sequential},
    "returnn.tensor": _TENSORS,
    "returnn.forward_iface": {"ForwardCallbackIface": ForwardCallback},
    "returnn.tf": {},
    "returnn.tf.util": {},
    "returnn.tf.util.data": {**_TENSORS, "Data": Tensor, "SpatialDim": _spatial_dim, "FeatureDim": _feature_dim},
}


def _returnn_modules() -> dict[str, types.ModuleType]:
    return {name: module for name, module in sys.modules.items() if name.partition(".")[0] == "returnn"}


@contextmanager
def returnn_imports() -> Iterator[None]:
    """Within the block these modules exist, and hide a real RETURNN. Afterwards all is as it was."""
    hidden = {name: sys.modules.pop(name) for name in _returnn_modules()}
    for name, contents in _MODULES.items():
        module = sys.modules[name] = types.ModuleType(name)
        vars(module).update(contents, __path__=[])
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
    try:
        yield
    finally:
        for name in _returnn_modules():
            del sys.modules[name]
        sys.modules.update(hidden)
