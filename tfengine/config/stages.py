"""The network and the settings of each epoch, as `pretrain`, `get_network` and a network's "#config" give them."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfengine.config.config import Config
from tfengine.config.digests import Digest
from tfengine.config.keys.extent import check_extent
from tfengine.config.keys.settings import (
    CheckpointSettings,
    RankSettings,
    Settings,
    StageSettings,
    known_keys,
    misspelt_key,
    read_settings,
)
from tfengine.config.pretraining import CopyMode, Network, Pretraining
from tfengine.errors import ConfigError, OptionError
from tfengine.options import call_with, check_option, option_types, parse_options

_KEYS_FIXED_FOR_A_RUN = {
    key for group in (CheckpointSettings, RankSettings, StageSettings) for key in option_types(group)
}
_KEYS_FIXED_FOR_A_RUN |= {"network", "log", "log_verbosity", "task", "tf_log_dir", "metrics_interval_steps"}


@dataclass(frozen=True, kw_only=True)
class Stage:
    """The network and the settings of one epoch."""

    settings: Settings
    is_pretraining: bool
    follows_pretraining: bool
    learning_rate: float | None
    """The learning rate in the network's "#config", which applies to this epoch only."""
    is_rate_set: bool
    """Whether the config sets the key `learning_rate`, rather than leaving it at its default."""
    copy_mode: CopyMode
    """How to initialise a parameter whose shape differs from that in the previous epoch."""
    copies_outputs: bool
    checksum: str | None
    """The checksum of `get_network`'s result, if it has one. It lets newly made but equal functions match."""

    def has_network_of(self, other: "Stage") -> bool:
        """Return whether both stages have the same network, so that its graph can be reused."""
        if self.checksum and self.checksum == other.checksum:
            return True
        return values_equal(self.settings.network.network, other.settings.network.network)


class Stages:
    """Gives the `Stage` of any epoch of a config."""

    def __init__(self, config: Config, settings: Settings) -> None:
        self._config, self._settings, self._replaced = config, settings, dict[str, Any]()
        self._added: list[str] = []

    @property
    def namespace(self) -> Mapping[str, Any]:
        """The config's globals."""
        return self._config.typed_dict

    def sets_key(self, key: str) -> bool:
        """Return whether the config or an override sets a key, rather than leaving it at its default."""
        return self._config.has(key)

    @property
    def last_epoch(self) -> int:
        """An epoch that has the final network: `num_epochs`, or the first one after pretraining if that is later."""
        return max(self._settings.checkpoints.num_epochs, len(self.pretrain_networks) + 1)

    @functools.cached_property
    def _pretraining(self) -> Pretraining | None:
        keys = self._settings.stages
        given = {
            "construction_algo": keys.pretrain_construction_algo,
            "repetitions": keys.pretrain_repetitions,
            "copy_output_layer": keys.pretrain_copy_output_layer,
        }
        given |= keys.pretrain if isinstance(keys.pretrain, Mapping) else {}
        options = {name: value for name, value in given.items() if value is not None}
        return parse_options(Pretraining, options) if keys.pretrain else None

    @functools.cached_property
    def pretrain_networks(self) -> list[Network]:
        try:
            return self._pretraining.networks(self._settings.network.network or {}) if self._pretraining else []
        except OptionError as error:
            raise ConfigError(f'key "pretrain", {error}') from None

    def enter(self, epoch: int) -> Stage:
        """Return the stage of an epoch, and make its "#config" keys visible to the config's own code from now on."""
        self._apply_epoch_keys({})
        network, count = self._network(epoch), len(self.pretrain_networks)
        check_extent("network", network)
        pretraining = self._pretraining if epoch <= count else None
        try:
            keys = dict(check_option("#config", network.get("#config", {}), Mapping[str, Any]))
            rate = check_option("#config", keys.pop("learning_rate", None), float | None)
            usual = pretraining.copy_param_mode if pretraining else None
            mode = check_option("#copy_param_mode", network.get("#copy_param_mode", usual), CopyMode | None)
            self._refuse_misspelt(keys)
            if fixed := set(keys) & _KEYS_FIXED_FOR_A_RUN:
                raise OptionError("#config", f'"{min(fixed)}" cannot change within a run. Set it in the config itself.')
        except OptionError as error:
            raise ConfigError(f"the network of epoch {epoch}, {error}") from None
        if shadowed := keys.keys() & self._config.overrides.keys():
            won = self._keys_won_by_overrides(shadowed)
            keys = {key: value for key, value in keys.items() if key not in won}
        is_rate_given = "learning_rate" in self._config.overrides.keys() - self._config.overrides_read
        if rate is not None and is_rate_given and self._keys_won_by_overrides({"learning_rate"}):
            raise ConfigError('++learning_rate has no effect: the "#config" of the network sets the rate. Change that.')
        self._apply_epoch_keys(keys)
        settings = read_settings(self._config) if keys else self._settings
        return Stage(
            settings=replace(
                settings,
                network=replace(settings.network, network=network),
                checkpoints=self._settings.checkpoints,
            ),
            is_pretraining=pretraining is not None,
            follows_pretraining=0 < count == epoch - 1,
            learning_rate=rate,
            is_rate_set=self.namespace.get("learning_rate") is not None,
            copy_mode=mode or "ifpossible",
            copies_outputs=not pretraining or pretraining.copy_output_layer not in (False, "reset"),
            checksum=self._checksum(network) if settings.stages.get_network else None,
        )

    def _checksum(self, network: Mapping[str, Any]) -> str | None:
        digest = Digest(network, self.namespace, read_files=False)
        return None if digest.opaque else str(digest)

    def _refuse_misspelt(self, keys: Mapping[str, Any]) -> None:
        """Refuse a name in "#config" that is nearly a known key. Other names may be for the config's functions."""
        for key in keys.keys() - known_keys() - self.namespace.keys():
            if meant := misspelt_key(key):
                raise OptionError("#config", f'"{key}" is unknown. Did you mean "{meant}"?')

    def _keys_won_by_overrides(self, keys: set[str]) -> set[str]:
        """Return those of `keys` for which the command line wins over this epoch's "#config".

        In training, it wins only for keys that the final network's "#config" sets too, and would otherwise have no
        effect.
        """
        if self._settings.run.task != "train":
            return keys - {"learning_rate"}
        return keys & set(self._network(self.last_epoch).get("#config", {}))

    def _network(self, epoch: int) -> Mapping[str, Any]:
        networks, make = self.pretrain_networks, self._settings.stages.get_network
        if epoch <= len(networks) or (networks and not make):
            return networks[min(epoch, len(networks)) - 1]
        network = call_with("get_network", make, epoch=epoch) if make else self._settings.network.network or {}
        if not isinstance(network, Mapping):
            raise ConfigError(f'key "get_network": gives {network!r} for epoch {epoch}. Return a dict of layers.')
        return network

    def _apply_epoch_keys(self, keys: Mapping[str, Any]) -> None:
        """Undo the previous epoch's "#config" in the config's globals, and apply `keys`."""
        values = self._config.typed_dict
        for key in self._added:
            del values[key]
        values.update(self._replaced)
        self._replaced = {key: values[key] for key in keys if key in values}
        self._added = [key for key in keys if key not in values]
        values.update(keys)


def values_equal(one: Any, other: Any) -> bool:
    """Return whether two values are equal, even if they hold NumPy arrays."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(values_equal(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(values_equal, one, other))
    has_array = isinstance(one, np.ndarray) or isinstance(other, np.ndarray)
    return one is other or bool(np.array_equal(one, other) if has_array else one == other)
