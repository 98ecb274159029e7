"""The layer and loss library, and what a config needs to add classes of its own."""

import importlib
from typing import TypeVar

from tfengine.layers.search import ChoiceLayer
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import AnyLayer, Layer, MultiSourceLayer, Param, Plan
from tfengine.network.protocol.layout import fill_padding
from tfengine.network.protocol.loss import Loss, LossSums
from tfengine.network.protocol.registry import Registry
from tfengine.network.protocol.search import Choice, LabelChooser

__all__ = [
    "Choice",
    "ChoiceLayer",
    "EmitContext",
    "InferContext",
    "LabelChooser",
    "Layer",
    "Loss",
    "LossSums",
    "MultiSourceLayer",
    "Param",
    "Plan",
    "fill_padding",
    "register_layer_class",
    "register_loss_class",
]

FAMILIES = {
    "linear": "Linear maps",
    "character_ngrams": "Words from characters",
    "elementwise": "Element by element",
    "formulas": "Formulas",
    "weighting": "Weights by position",
    "dot": "Dot products",
    "convolution.conv_and_pool": "Convolution and pooling",
    "convolution.positions": "Positions by convolution",
    "convolution.upsampling": "Upsampling",
    "convolution.resizing": "Resizing",
    "normalization": "Normalisation",
    "rms_norm": "RMS normalisation",
    "reduction": "Reductions",
    "recurrent.rec": "Recurrence",
    "recurrent.two_dimensional": "Recurrence in two dimensions",
    "attention.generic": "Attention by given weights",
    "attention.multi_head": "Self-attention",
    "attention.dot_product": "Attention on given projections",
    "attention.decoder": "Attention in one layer",
    "attention.positions": "Positions",
    "attention.position_embeddings": "Learned and rotary positions",
    "sequences.along_time": "Along time",
    "sequences.masking": "Masked computation",
    "search": "Search",
    "axes.shapes": "Axes",
    "axes.reshaping": "Reshaping sequences",
    "axes.batch_axis": "The batch axis",
    "axes.chunking": "Chunks",
    "axes.slicing": "Cutting and joining",
    "axes.padding": "Padding and shifting",
    "axes.indexing": "Computed positions",
    "axes.selection": "Selecting frames",
    "sources.constants": "Constants, lengths and positions",
    "sources.variables": "Variables",
    "sources.noise": "Random numbers",
    "descriptions": "Types and descriptions",
    "passing": "Passing on",
    "audio.spectra": "Spectra",
    "audio.signals": "Complex and multichannel signals",
    "audio.masking": "Masking in training",
    "sequences.alignment": "Alignments",
    "sequences.edit_distances": "Edit distances as values",
    "sequences.language_model": "N-gram models",
    "gradients": "Gradients",
    "losses.as_layer": "Losses as values",
    "writing.dumping": "Writing to files",
    "writing.printing": "Writing to the log",
    "losses.framewise": "Losses by frame",
    "losses.cross_entropy_layer": "Cross entropy as a layer",
    "losses.sampled": "Sampled losses",
    "losses.ctc": "CTC",
    "losses.soft_alignment": "Soft alignments",
    "losses.edit_distance": "Edit distances and BLEU",
    "losses.search_score": "Scores of a search",
    "losses.embeddings": "Losses for embeddings",
}
"""The modules of the library, with their headings in the layer reference."""

_LayerClass = TypeVar("_LayerClass", bound=type[AnyLayer])
_LossClass = TypeVar("_LossClass", bound=type[Loss])


def builtin_registry() -> Registry:
    """Return a registry with every class of the library that declares a `layer_class` or a `loss_class`."""
    builtin = Registry()
    for family in FAMILIES:
        module = importlib.import_module(f"{__name__}.{family}")
        for cls in vars(module).values():
            if isinstance(cls, type) and "layer_class" in vars(cls):
                builtin.add_layer(cls)
            elif isinstance(cls, type) and "loss_class" in vars(cls):
                builtin.add_loss(cls)
    builtin.layers["hidden"] = builtin.layers["forward"] = builtin.layers["linear"]
    return builtin


registry = builtin_registry()


def register_layer_class(cls: _LayerClass) -> _LayerClass:
    """Let networks name `cls` by its `layer_class`. Its annotated attributes are its options."""
    registry.add_layer(cls)
    cls.runs_users_code = True
    return cls


def register_loss_class(cls: _LossClass) -> _LossClass:
    """Let layers name `cls` by its `loss_class`. Its annotated attributes are its `loss_opts`."""
    registry.add_loss(cls)
    cls.runs_users_code = True
    return cls
