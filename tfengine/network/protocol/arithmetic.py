"""The types that a layer needs to call `ctx.arithmetic`, and the algorithms that are the same on every back end."""

from tfengine.arithmetic.activations import ACTIVATIONS
from tfengine.arithmetic.attention import AttentionDropout, AttentionInputs, KVCache, key_offsets
from tfengine.arithmetic.convolution import WindowAxis, run_strided, slide
from tfengine.arithmetic.invariants import beside_inputs
from tfengine.arithmetic.labels import Labels
from tfengine.arithmetic.lattices import next_edit_row
from tfengine.arithmetic.packing import Frames
from tfengine.arithmetic.plain import Arithmetic, LstmWeights
from tfengine.arithmetic.shapes import shape_of
from tfengine.arithmetic.viterbi import frames_needed, viterbi_align
from tfengine.arithmetic.weights import Weight

__all__ = [
    "ACTIVATIONS",
    "Arithmetic",
    "AttentionDropout",
    "AttentionInputs",
    "Frames",
    "KVCache",
    "Labels",
    "LstmWeights",
    "Weight",
    "WindowAxis",
    "beside_inputs",
    "frames_needed",
    "key_offsets",
    "next_edit_row",
    "run_strided",
    "shape_of",
    "slide",
    "viterbi_align",
]
