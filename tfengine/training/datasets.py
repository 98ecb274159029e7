"""The datasets that a config names, with the defaults that its keys give them."""

import logging
from collections.abc import Mapping
from typing import Any

from tfengine.config.settings import DataSettings
from tfengine.data import Dataset, FeedDictDataProvider, init_dataset
from tfengine.errors import ConfigError
from tfengine.network.inference import NetworkPlan

log = logging.getLogger(__name__)


def make_dataset(name: str, settings: DataSettings, *, chunked: bool = True) -> Dataset:
    """The dataset under the key "train", "dev" or "eval"."""
    spec = getattr(settings, name)
    if not spec:
        raise ConfigError(
            f'key "{name}": is not set. Set it, as in {name} = {{"class": "HDFDataset", "files": [...]}}.'
        )
    defaults = {
        key: getattr(settings, key) for key in ("window", "context_window", "min_chunk_size", "chunking_variance")
    }
    if name == "train" and str(settings.cache_size or 0) != "0":
        log.warning('key "cache_size" is not supported: files are cached by the operating system alone. Set it to "0".')
    defaults["seq_ordering"] = settings.batching if name == "train" else "sorted"
    defaults["chunking"] = settings.chunking if chunked and (name == "train" or settings.chunk_eval) else None
    return init_dataset(spec, default_kwargs={"name": name} | {key: value for key, value in defaults.items() if value})


def make_eval_datasets(settings: DataSettings) -> dict[str, Dataset]:
    datasets = {name: make_dataset(name, settings) for name in ("dev", "eval") if getattr(settings, name)}
    for name, spec in (settings.eval_datasets or {}).items():
        datasets[name] = init_dataset(spec, default_kwargs={"name": name})
    return datasets


def training_limits(settings: DataSettings) -> dict[str, Any]:
    """The batching options that leave sequences out or reorder batches."""
    names = ("max_seq_length", "min_seq_length", "max_pad_size", "seq_drop", "shuffle_batches")
    return {name: value for name in names if (value := getattr(settings, name))}


def make_provider(
    dataset: Dataset, epoch: int, plan: NetworkPlan, settings: DataSettings, options: Mapping[str, Any]
) -> FeedDictDataProvider:
    """One epoch's batches, with the keys that the network reads. `options` add to or replace the config's batching."""
    dataset.init_seq_order(epoch=epoch)
    usual = {
        "recurrent_net": plan.needs_whole_sequences,
        "batch_size": settings.batch_size,
        "max_seqs": settings.max_seqs,
    }
    return FeedDictDataProvider(
        dataset=dataset,
        batches=dataset.generate_batches(used_data_keys=plan.data_keys, **{**usual, **options}),
        extern_data=plan.extern_data,
        data_keys=plan.data_keys,
        enforce_min_len1=settings.enforce_min_len1,
    )
