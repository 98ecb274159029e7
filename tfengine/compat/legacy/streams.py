"""Classes of tfengine that have another name or module in RETURNN."""

from tfengine.data.datasets.stream_functions import LaplaceOrdering, Sequential
from tfengine.inference.forward import ForwardCallback as ForwardCallbackIface

__all__ = ["ForwardCallbackIface", "LaplaceOrdering", "Sequential"]
