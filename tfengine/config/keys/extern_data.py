"""Parse a config's description of its data: `extern_data`, or the older `num_inputs` and `num_outputs`."""

from collections.abc import Mapping
from typing import Any

from tfengine.config.keys.settings import NetworkSettings
from tfengine.errors import OptionError, UserError
from tfengine.tensor import Tensor, TensorDict


def declared_extern_data(settings: NetworkSettings) -> TensorDict | None:
    """Return the tensors that the config declares, or None if it leaves the description to its datasets."""
    key, entries = "extern_data", settings.extern_data
    if entries is None and settings.num_outputs is not None:
        outputs = settings.num_outputs
        key, entries = "num_outputs", dict(outputs) if isinstance(outputs, Mapping) else {settings.target: outputs}
        if settings.num_inputs:
            entries.setdefault(settings.default_input, (settings.num_inputs, 1 if settings.sparse_input else 2))
    if entries is None:
        return None
    try:
        return TensorDict({name: _expand_entry(name, entry, settings) for name, entry in entries.items()})
    except UserError as error:
        raise OptionError(key, str(error)) from None


def _expand_entry(name: str, entry: Any, settings: NetworkSettings) -> Any:
    """Expand a short form, a size or a pair of size and rank, into the arguments of a `Tensor`."""
    is_input = name == settings.default_input
    if isinstance(entry, int):
        entry = (entry, 2 if is_input and not settings.sparse_input else 1)
    if isinstance(entry, list | tuple) and len(entry) == 2 and isinstance(entry[1], int):
        dim, rank = entry
        entry = {"dim": dim, "sparse": True} if rank == 1 else {"shape": (None,) * (rank - 1) + (dim,)}
    if isinstance(entry, Mapping) and dict(entry) == {"dim": None}:  # the number of features varies too
        entry = {"shape": (None, None), "feature_dim_axis": -1}
    if isinstance(entry, Tensor):
        return entry.copy_template()
    return {"available_for_inference": is_input, **entry} if isinstance(entry, Mapping) else entry
