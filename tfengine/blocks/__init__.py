"""Functions that return the layers of common blocks. Join their results with `|` to make a `network`.

Each result has a layer `name`, which is the block's output. The names of its other layers begin with `name`.
"""

from tfengine.blocks.basic import conv_encoder, embedding, word_embedding
from tfengine.blocks.ensembles import ensemble
from tfengine.blocks.recurrent import attention_decoder, blstm_encoder
from tfengine.blocks.transformer import conformer_encoder, transformer_decoder, transformer_encoder

__all__ = [
    "attention_decoder",
    "blstm_encoder",
    "conformer_encoder",
    "conv_encoder",
    "embedding",
    "ensemble",
    "transformer_decoder",
    "transformer_encoder",
    "word_embedding",
]
