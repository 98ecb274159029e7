"""Named axes (`Dim`), and descriptions of arrays by such axes (`Tensor`). Nothing here imports TensorFlow."""

from tfengine.tensor.axes import squeeze
from tfengine.tensor.dim import Dim, batch_dim, single_step_dim
from tfengine.tensor.tensor import Tensor
from tfengine.tensor.tensor_dict import TensorDict

__all__ = ["Dim", "Tensor", "TensorDict", "batch_dim", "single_step_dim", "squeeze"]
