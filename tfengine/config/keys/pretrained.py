"""Other models that variables start from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfengine.errors import CheckpointError


@dataclass(frozen=True, kw_only=True)
class AlignmentHeads:
    """The layers of a speech model's decoder that tell when each token is spoken."""

    heads: Mapping[str, Sequence[int]]
    """By attention layer, the heads that follow the speech. An empty list stands for the mean of all."""
    encoder: str
    """The layer that they attend to, which is all that the decoder reads."""
    probabilities: str
    silence_label: int | None = None
    """The label that the first step gives if there is no speech."""


class StartingModel(ABC):
    """What the engine needs of the key `pretrained_model`. `tfengine.pretrained` implements it."""

    @property
    @abstractmethod
    def variables(self) -> frozenset[str]:
        """The names of the variables that it may supply. They are known without its weights."""

    @property
    @abstractmethod
    def weights(self) -> Any:
        """A `WeightSource` of those variables. The first use may download it."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """A text that changes if the weights do."""

    @property
    def alignment_heads(self) -> AlignmentHeads | None:
        """Where the times of its words come from, if it has an attention decoder that tells them."""
        return None

    @abstractmethod
    def dataset_without_data(self) -> dict[str, Any]:
        """Return the dict of a dataset that only tells how to prepare raw inputs, for a config that has no dataset."""


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """The options of a sub-network's `load_on_init`, and of an entry of `preload_from_files`."""

    filename: str
    params_prefix: str = ""
    load_if_prefix: str = ""
    ignore_missing: bool = False
    ignore_params: Sequence[str] | set[str] = ()
    ignore_params_prefixes: Sequence[str] | set[str] = ()
    var_name_mapping: Mapping[str, str] | None = None
    custom_missing_load_func: Callable[..., Any] | None = None

    def stored_names(self, variables: Iterable[str]) -> dict[str, str]:
        """Return, for each of `variables` that is to be loaded from the checkpoint, its name there."""
        names = {name: stored for name in variables if (stored := self._stored_name(name))}
        if not names and not self.ignore_missing:
            raise CheckpointError(f'no variable has "{self.load_if_prefix}" in its name. Correct the prefix.')
        return names

    def _stored_name(self, variable: str) -> str | None:
        name = variable.removeprefix(self.params_prefix)
        if self.load_if_prefix not in name:
            return None
        name = name.replace(self.load_if_prefix, "")
        is_ignored = name in self.ignore_params or name.startswith(tuple(self.ignore_params_prefixes))
        return None if is_ignored else (self.var_name_mapping or {}).get(name, name)
