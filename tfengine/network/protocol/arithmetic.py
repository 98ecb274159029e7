"""The types that a layer needs to call `ctx.arithmetic`. Which back end stands behind that is hidden from layers."""

from tfengine.arithmetic.attention import AttentionDropout, AttentionInputs, KVCache, key_offsets
from tfengine.arithmetic.labels import Labels
from tfengine.arithmetic.packing import Frames
from tfengine.arithmetic.plain import Arithmetic, LstmWeights, shape_of
from tfengine.arithmetic.weights import Weight

__all__ = [
    "Arithmetic",
    "AttentionDropout",
    "AttentionInputs",
    "Frames",
    "KVCache",
    "Labels",
    "LstmWeights",
    "Weight",
    "key_offsets",
    "shape_of",
]
