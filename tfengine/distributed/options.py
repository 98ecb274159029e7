"""Parse the key `distributed`, and RETURNN's `horovod_*` keys that mean the same."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tfengine.config.keys.settings import OPTIONS_OF_OTHER_REDUCE_TYPE, RankSettings
from tfengine.distributed.transports.base import Transport
from tfengine.errors import ConfigError, OptionError
from tfengine.options import check_range, parse_options


@dataclass(frozen=True, kw_only=True)
class DistributedOptions:
    """The entries of the config key `distributed`."""

    reduce_type: Literal["grad", "param"] = "grad"
    param_sync_step: int | None = None
    param_sync_time_diff: float | None = None
    sync_on_cpu: bool = False
    shared_memory: bool = True
    dataset_distribution: Literal["shard", "random_seed_offset"] = "shard"
    timeout: float = 600.0
    avg_grad: bool = False
    scale_lr: bool = False
    sync_batch_norm: bool = False
    transport: Any = None
    """A subclass of `Transport`, in place of the one that goes with the launcher."""

    def __post_init__(self) -> None:
        check_range(self, "param_sync_step", "timeout", least=1)
        check_range(self, "param_sync_time_diff", least=0)
        if self.sync_batch_norm and self.reduce_type != "grad":
            raise OptionError("sync_batch_norm", 'needs ranks that share every step. Use the reduce_type "grad".')
        if self.transport is not None:
            if not isinstance(self.transport, type) or not issubclass(self.transport, Transport):
                raise OptionError("transport", f"found {self.transport!r}. Give a subclass of Transport.")
            if inspect.isabstract(self.transport):
                lacking = ", ".join(sorted(self.transport.__abstractmethods__))
                raise OptionError("transport", f"{self.transport.__name__} must define {lacking}.")

    def without_effect(self) -> list[str]:
        """Return the options that are set but apply only to the other `reduce_type`."""
        return [name for name in OPTIONS_OF_OTHER_REDUCE_TYPE[self.reduce_type] if getattr(self, name)]


def asks_for_ranks(settings: RankSettings) -> bool:
    return settings.use_horovod or settings.distributed not in (None, False)


def without_prefix(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Rename `horovod_*` keys to the names of the options, and drop `use_horovod`."""
    return {key.removeprefix("horovod_"): value for key, value in keys.items() if key != "use_horovod"}


def options_of(settings: RankSettings) -> DistributedOptions:
    """Merge `distributed` with the `horovod_*` keys. Raise if they contradict each other."""
    older = without_prefix({key: value for key, value in vars(settings).items() if key != "distributed"})
    if older["param_sync_time_diff"] is not None:  # in RETURNN, the time replaces the steps
        older["param_sync_step"] = None
    options: dict[str, Any] = dict(settings.distributed) if isinstance(settings.distributed, Mapping) else {}
    for name, value in older.items():
        if value is not None and options.setdefault(name, value) != value:
            raise ConfigError(f'key "horovod_{name}": contradicts "{name}" in "distributed". Keep one of them.')
    try:
        return parse_options(DistributedOptions, options)
    except OptionError as error:
        is_older = older.get(error.option) is not None
        raise ConfigError(
            f'key "horovod_{error.option}": {error.problem}' if is_older else f'key "distributed", {error}'
        ) from None
