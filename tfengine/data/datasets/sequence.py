"""SequenceDataset: any Python sequence of dicts, such as a list or a Hugging Face `datasets.Dataset`."""

import contextlib
import copy
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.datasets.sizes import plain_tensor
from tfengine.data.factory import holds_dicts
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.data.ragged import Array, Seq
from tfengine.errors import DataError, OptionError, suggest
from tfengine.options import check_option
from tfengine.tensor import Tensor, TensorDict

_TAG = "seq_tag"
_MAX_PROBED = 100


class SequenceDataset(Dataset):
    """Reads any object with `len()` and indexing whose items are dicts.

    `keys` lists the entries to use, or describes them as `extern_data` does. `tag_key` is the entry with the tag.
    """

    counts_vectors_as_one = True

    def __init__(
        self,
        data: Any,
        *,
        keys: Sequence[str] | Mapping[str, Any] | None = None,
        tag_key: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.data = data
        with dataset_option_errors(self.name):
            if not holds_dicts(data):
                raise OptionError("data", f"found {reprlib.repr(data)}. Give a list of dicts.")
            first = data[0] if len(data) else {}
            self._tag_key = check_option("tag_key", tag_key, str | None) or (_TAG if _TAG in first else None)
            keys = check_option("keys", keys, Sequence[str] | Mapping[str, Any] | None)
            names = list(keys or [key for key in first if key != self._tag_key])
            if not len(data):
                self._tensors = TensorDict(keys if isinstance(keys, Mapping) else {})
                return
            for option, key in [("tag_key", self._tag_key), *(("keys", name) for name in names)]:
                if key is not None and key not in first:
                    raise OptionError(option, f'the data has no entry "{key}". {suggest(key, map(str, first))}')
            if not names:
                raise OptionError("data", "its dicts hold nothing to read. Give each an array.")
            self.labels = {key: found for key in names if (found := self._class_names(key))}
            if not isinstance(keys, Mapping):
                keys = {key: self._infer_tensor(key, first) for key in names}
            self._tensors = TensorDict(keys)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy everything but the data, which may be large and is only read."""
        memo[id(self.data)] = self.data
        clone = copy.copy(self)
        vars(clone).update(copy.deepcopy(vars(clone), memo))
        return clone

    def _class_names(self, key: str) -> list[str]:
        """Return the label names of a Hugging Face `ClassLabel` column or list column, or an empty list."""
        features = getattr(self.data, "features", None)
        feature = features.get(key) if isinstance(features, Mapping) else None
        return list(getattr(getattr(feature, "feature", feature), "names", ()))

    def _infer_tensor(self, key: str, first: Mapping[str, Any]) -> Tensor:
        """Infer a key's shape and dtype from the first items, with time on axis 0.

        Later items are probed too: an empty list has no dtype, and a Python int may stand in a column of floats.
        """
        array = np.array(None)
        with contextlib.suppress(ValueError, KeyError):  # rows of unequal lengths; a key that reading will miss
            array = np.asarray(first[key])
            is_untyped = isinstance(self.data, list | tuple) and not hasattr(first[key], "dtype")
            for index in range(1, min(len(self.data), _MAX_PROBED)):
                if array.shape == (0,):
                    array = np.asarray(self.data[index][key])
                elif is_untyped and array.dtype.kind == "i":
                    later = np.asarray(self.data[index][key])
                    array = array.astype(float) if later.size and later.dtype.kind == "f" else array
        dtype = {"f": "float32", "i": "int32", "U": "string", "S": "string"}.get(array.dtype.kind, array.dtype.name)
        if array.dtype.hasobject and not all(isinstance(item, str) for item in array.flat):
            raise OptionError(
                "data",
                f'the entry "{key}" holds {reprlib.repr(first[key])}, not an array, number or string. '
                'Convert it, or list the entries to use in "keys".',
            )
        shape = (None, *array.shape[1:]) if array.ndim else ()
        return plain_tensor(key, shape, dtype, len(self.labels.get(key, ())))

    def describe(self) -> TensorDict:
        return self._tensors

    def get_total_num_seqs(self) -> int:
        return len(self.data)

    def read_seq(self, index: int) -> Mapping[str, Any]:
        row = self.data[index]
        return {**row, _TAG: str(row[self._tag_key])} if self._tag_key else row

    def _to_arrays(self, row: Mapping[str, Any], make_error: Callable[[str], DataError]) -> Seq:
        tag = {_TAG: np.array([row[_TAG]])} if self._tag_key else {}
        return super()._to_arrays(row, make_error) | tag

    def corpus_tags(self, indices: Array) -> list[str]:
        if self._tag_key is None:
            return super().corpus_tags(indices)
        return [self._tag_of(index) for index in indices.tolist()]

    def _tag_of(self, index: int) -> str:
        """Return a sequence's tag, from the cache if possible, because indexing the data may decode the item."""
        if seq := self._reader.cache.seqs.get(index):
            return str(seq[_TAG][0])
        try:
            return str(self.data[index][self._tag_key])
        except Exception:  # reading the sequence raises this error again, and needs a tag for its message
            return f"seq-{index}"
