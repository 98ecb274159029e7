"""Load a pretrained model, for use in a config."""

import copy
import fnmatch
import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, final

from tfengine.blocks.basic import Layers
from tfengine.config.keys.pretrained import AlignmentHeads, StartingModel
from tfengine.errors import ConfigError, OptionError, suggest
from tfengine.options import check_option, parse_options
from tfengine.pretrained.families import FAMILIES
from tfengine.pretrained.family import Family
from tfengine.pretrained.files import ModelFiles
from tfengine.pretrained.mapped_weights import MappedWeights


@final
class PretrainedModel(StartingModel):
    """A model as :func:`load` returns it. Assign it to the config key ``pretrained_model``.

    :ivar task: What its network does, such as ``"classifier"``.
    :ivar revision: The commit on the hub, or None for a folder.
    """

    def __init__(self, files: ModelFiles, family: Family, without: Sequence[str] = ()) -> None:
        self.files, self.family, self.revision, blueprint = files, family, files.revision, family.build(files)
        links = list(blueprint.links)
        for pattern in without:
            chosen = [any(fnmatch.fnmatchcase(v.rpartition("/")[0], pattern) for v in link.variables) for link in links]
            if not any(chosen):
                raise OptionError("without", f'no layer with weights matches "{pattern}". Correct it.')
            links = [replace(link, is_new=True) if new else link for link, new in zip(links, chosen, strict=True)]
        self.blueprint, self.task = replace(blueprint, links=links), blueprint.task

    def __repr__(self) -> str:
        return f"<pretrained model: {self.files.name}, {self.task}>"

    def network(self) -> Layers:
        """Return the layers, as a new dict that you may change."""
        return copy.deepcopy(self.blueprint.network)

    def columns(self, **names: str) -> dict[str, dict[str, Any]]:
        """Return the ``columns`` of a ``ManifestDataset``, with the model's tokenizer or audio features.

        :param names: The name of the table's column for each data key, as in ``data="text", classes="label"``.
        """
        options, same_column = self.blueprint.columns, self.blueprint.same_column
        if unknown := sorted(names.keys() - (keys := options.keys() - same_column.keys())):
            raise ConfigError(
                f'columns(): the task "{self.task}" has no key "{unknown[0]}". {suggest(unknown[0], keys)}'
            )
        names |= {key: names[other] for key, other in same_column.items() if other in names}
        return {key: {"column": name, **copy.deepcopy(options[key])} for key, name in names.items()}

    @functools.cached_property
    def weights(self) -> MappedWeights:
        """:meta private:"""
        return MappedWeights(self.files.name, self.files.weights, self.blueprint)

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        """:meta private:"""
        return frozenset(name for link in self.blueprint.links if not link.is_new for name in link.variables)

    @property
    def identity(self) -> str:
        """:meta private:"""
        return self.files.identity

    @property
    def alignment_heads(self) -> AlignmentHeads | None:
        """:meta private:"""
        return self.blueprint.alignment_heads

    def dataset_without_data(self) -> dict[str, Any]:
        """:meta private:"""
        keys = self.blueprint.columns.keys() - self.blueprint.same_column.keys()
        columns = self.columns(**{key: key for key in self.blueprint.columns if key in keys})
        return {"class": "ManifestDataset", "path": os.devnull, "columns": columns}


def load(
    name: str | os.PathLike[str], revision: str | None = None, *, without: Sequence[str] = (), **options: Any
) -> PretrainedModel:
    """Read the description of a model. Its weights are downloaded and read only when they are needed.

    :param name: A folder with a ``config.json``, or the name of a model on the Hugging Face hub.
    :param revision: A commit, tag or branch on the hub. Only a commit keeps the model from changing.
    :param without: Names of layers, or patterns such as ``"encoder6_*"``, whose weights are not loaded. Give those that
        you remove from the network, or want to train from scratch.
    :param options: ``task``, ``dropout``, and the other options of the model's family.
    :raises tfengine.errors.UserError: If the model cannot be found or downloaded, or if its architecture or one of the
        options is not supported.
    """
    files = ModelFiles(os.fspath(name), revision)
    family_class = family_of(files)
    try:
        family = parse_options(family_class, options, also_known=["revision", "without"])
        if family.task not in (None, *family.tasks):
            raise OptionError("task", f'"{family.task}" is not for this model. Choose from: {", ".join(family.tasks)}.')
        return PretrainedModel(files, family, check_option("without", without, Sequence[str]))
    except OptionError as error:
        raise ConfigError(f"{files.name}: {error}") from None


def family_of(files: ModelFiles) -> type[Family]:
    """Return the family that implements a model, or raise an error that lists the supported ones."""
    config = files.config
    config.refuse("auto_map", "the model needs code of its own, which is never run")
    config.refuse("quantization_config", "the weights are quantised")
    config.refuse("pruned_heads", "some attention heads were removed")
    by_type = {model_type: family for family in FAMILIES for model_type in family.model_types}
    config.get("model_type", str)
    return config.choice("model_type", by_type, None)
