"""What the families that generate text share: their options, and the loop of a language model."""

from dataclasses import dataclass
from typing import Any

from tfengine.blocks.attention_blocks import token_decoder
from tfengine.blocks.basic import Layers
from tfengine.options import check_range
from tfengine.pretrained import weight_map
from tfengine.pretrained.family import Blueprint, Family
from tfengine.pretrained.files import ModelFiles
from tfengine.pretrained.tokenizer_files import end_labels, target_vocab
from tfengine.pretrained.weight_map import Link


@dataclass(frozen=True, kw_only=True)
class TextDecoder(Family):
    """A family whose models end in a decoder."""

    beam_size: int = 1
    max_length: int = 256
    """The most tokens that a search gives."""
    truncate: bool = False
    """Whether a text that is too long for the model loses its end. Otherwise it is an error."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "beam_size", "max_length", least=1)

    def language_model(
        self, files: ModelFiles, step: Layers, links: list[Link], *, positions: int, is_tied: bool, **fields: Any
    ) -> Blueprint:
        """Return the blueprint for the layers of one `step`, which begin with "embedding" and end with "readout".

        The first of `links` is the embedding's. `fields` are further fields of `Blueprint`.
        """
        ends = end_labels(files, files.config.size("vocab_size") - 1)
        network = token_decoder(
            step,
            start_label=files.config.get("bos_token_id", int, ends[0]),
            end_labels=ends,
            max_length=min(self.max_length, positions),
            tied_to="embedding" if is_tied else None,
            beam_size=self.beam_size,
        )
        vocab = target_vocab(files, ends[0], keep_white_space=True, max_tokens=positions, truncate=self.truncate)
        return Blueprint(
            task="lm",
            network=network,
            columns={"classes": {"vocab": vocab}},
            links=links if is_tied else links + weight_map.embedding("lm_head", "prob"),
            copies={"lm_head.weight": links[0].stored[0]} if is_tied else {},
            **fields,
        )
