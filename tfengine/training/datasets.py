"""The datasets that a config names, with the defaults that its keys give them."""

import logging

from tfengine.config.settings import Settings
from tfengine.data import Dataset, init_dataset
from tfengine.data.placement import ALONE, Placement
from tfengine.errors import ConfigError

log = logging.getLogger(__name__)


class Datasets:
    """Makes the datasets of one task. `placement` applies to the training set alone."""

    def __init__(self, settings: Settings, placement: Placement = ALONE) -> None:
        self._settings, self._placement = settings, placement

    def for_training(self) -> Dataset:
        if str(self._settings.data.cache_size or 0) != "0":
            log.warning('key "cache_size" is not supported: the operating system alone caches files. Set it to "0".')
        return self._named("train", chunked=True)

    def for_evaluation(self) -> dict[str, Dataset]:
        data = self._settings.data
        datasets = {name: self._named(name, chunked=data.chunk_eval) for name in ("dev", "eval") if getattr(data, name)}
        for name, spec in (data.eval_datasets or {}).items():
            datasets[name] = init_dataset(spec, default_kwargs={"name": name})
        return datasets

    def for_forward(self) -> Dataset:
        spec = self._settings.output.forward_data
        if spec == "eval" and not self._settings.data.eval:
            raise ConfigError('there is no data to forward. Set the key "eval", or pass ++forward_data dev or a file.')
        if spec in ("train", "dev", "eval"):
            return self._named(spec, chunked=False)
        return init_dataset(spec, default_kwargs={"name": "forward_data"})

    def _named(self, name: str, *, chunked: bool) -> Dataset:
        """The dataset under the key "train", "dev" or "eval"."""
        data = self._settings.data
        if not (spec := getattr(data, name)):
            raise ConfigError(
                f'key "{name}": is not set. Give a dict such as {{"class": "HDFDataset", "files": [...]}}.'
            )
        defaults = {
            key: getattr(data, key) for key in ("window", "context_window", "min_chunk_size", "chunking_variance")
        }
        defaults["seq_ordering"] = data.batching if name == "train" else "sorted"
        defaults["chunking"] = data.chunking if chunked else None
        return init_dataset(
            spec, default_kwargs={"name": name} | {key: value for key, value in defaults.items() if value}
        )
