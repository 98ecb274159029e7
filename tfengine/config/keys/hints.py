"""Suggest what an unknown config key was meant to be."""

from collections.abc import Iterable

from tfengine.config.keys.unsupported import UNSUPPORTED_KEYS
from tfengine.errors import nearest

_OPTIONS_BY_OWNER = {
    "a dataset": (
        *("partition_epoch", "repeat_epoch", "seq_ordering", "seq_list_filter_file", "seq_order_seq_lens_file"),
        *("unique_seq_tags", "fixed_random_seed", "random_seed_offset", "num_workers", "epoch_wise_filter"),
    ),
    "a layer": ("dropout", "L2", "trainable", "loss", "loss_scale", "activation", "batch_norm", "forward_weights_init"),
    'a "choice" layer': ("beam_size", "length_normalization"),
    'a "rec" layer': ("max_seq_len",),
    "a loss": ("label_smoothing",),
    "the optimizer": ("weight_decay", "beta1", "beta2", "epsilon"),
}
_DICT_OF_OWNER = {
    "a dataset": 'a dict such as "train"',
    "a loss": 'the "loss_opts" of a layer',
    "the optimizer": 'the dict "optimizer"',
}
_EXTRA_HINTS = {"max_seq_len": ' To leave long sequences out of the training, set "max_seq_length".'}


def hint_for(name: str, keys: Iterable[str], cutoff: float) -> str:
    """Return a hint with a leading space, or "": where the option `name` belongs, or which of `keys` it misspells."""
    for owner, options in _OPTIONS_BY_OWNER.items():
        if option := next((option for option in options if option.lower() == name.lower()), None):
            place = _DICT_OF_OWNER.get(owner, 'its dict in "network"')
            return f' "{option}" is an option of {owner}, so it belongs in {place}.{_EXTRA_HINTS.get(option, "")}'
    meant = nearest(name, set(keys) - UNSUPPORTED_KEYS.keys(), cutoff=cutoff)
    return f' Did you mean "{meant}"?' if meant else ""
