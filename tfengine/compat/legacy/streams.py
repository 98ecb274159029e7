"""Classes of ours that have another name or place in RETURNN."""

from tfengine.data.datasets.stream_functions import LaplaceOrdering, Sequential
from tfengine.inference.forward import ForwardCallback as ForwardCallbackIface

__all__ = ["ForwardCallbackIface", "LaplaceOrdering", "Sequential"]
