"""What a family of models implements, and the `Blueprint` that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tfengine.blocks.basic import Layers
from tfengine.config.keys.pretrained import AlignmentHeads
from tfengine.options import check_range
from tfengine.pretrained.files import ModelFiles
from tfengine.pretrained.weight_map import Link


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """One model, set up for one task."""

    task: str
    network: Layers
    columns: Mapping[str, Mapping[str, Any]]
    """For each data key, its entry in the `columns` of a ManifestDataset, without "column"."""
    same_column: Mapping[str, str] = field(default_factory=dict)
    """For a key that is made from the same column as another, that other key."""
    architecture: str
    """The class that Transformers loads an export with."""
    links: Sequence[Link]
    """They name the stored arrays as `architecture` does."""
    prefix: str = ""
    """The start of the stored names, such as "bert.", that a model without a head leaves out."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """For each other ending that stored names may have, the ending that the links use."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """For each tied array, which a model may store besides or instead of a linked one, the name of the linked one."""
    unused: Sequence[str] = ()
    """Patterns such as "cls.*" for stored names, without `prefix`, that this task does not need."""
    kept: Sequence[str] = ()
    """The names of unused arrays that `architecture` has. An export copies them if the model has stored them."""
    alignment_heads: AlignmentHeads | None = None


@dataclass(frozen=True, kw_only=True)
class Export:
    """What a family may read and change before a folder in Hugging Face's format is written."""

    vocabularies: Mapping[str, Any]
    """The trained model's `Vocabulary` by data key."""
    features: Mapping[str, Any]
    """Its `AudioFeatures` by data key."""
    json_files: dict[str, Any]
    """The content of the JSON files to write, by name. It begins with `config.json`."""


@dataclass(frozen=True, kw_only=True)
class Family(ABC):
    """Maps the models of some `model_types` to layers and links. Its fields are the options of `pretrained.load`."""

    model_types: ClassVar[tuple[str, ...]]
    tasks: ClassVar[tuple[str, ...]]

    task: str | None = None
    """One of `tasks`. By default, that of the model's own head."""
    dropout: float | None = None
    """The rate in place of each of the model's own."""

    def __post_init__(self) -> None:
        check_range(self, "dropout", least=0, below=1)

    @abstractmethod
    def build(self, files: ModelFiles) -> Blueprint:
        """Return the blueprint for `files.config`. Refuse each option there whose meaning the layers would not have."""

    def prepare_export(self, files: ModelFiles, blueprint: Blueprint, export: Export) -> None:  # noqa: B027
        """Add to `export.json_files` what training has changed besides the weights, such as a head's labels."""

    def rate(self, files: ModelFiles, option: str, default: float) -> float:
        """Return the dropout rate that `config.json` has as `option`, unless the user has set one for all."""
        return files.config.number(option, default) if self.dropout is None else self.dropout
