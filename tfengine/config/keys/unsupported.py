"""Keys that change what RETURNN does and that we do not implement. Setting one is an error, never a silent no-op."""

from collections.abc import Iterable
from typing import Any

from tfengine.config.config import Config

_OFF = (None, False)

UNSUPPORTED_KEYS: dict[str, tuple[Any, ...]] = {
    # For each key, the values that are accepted because they ask for what tfengine does anyway.
    "use_tensorflow": (None, True),
    "backend": (None, "tensorflow", "tensorflow-net-dict"),
    "start_batch": (None, "auto"),
    "on_size_limit": (None, "ignore"),
    "decouple_constraints_factor": (None,),
    **dict.fromkeys(
        """
        pretrain_greedy init_new_network_callback get_model train_step forward_step model_outputs
        distributed_tf torch_distributed tf_distributed
        gradient_clip_avg_norm gradient_clip_global_norm_tag global_norm_tag grad_norm_to_clip_to_zero
        extra_updates optimizer_use_locking
        train_in_eval eval_use_train_flag
        use_last_best_model reinit_network_each_epoch save_epoch1_initial_model init_train_epoch_posthook
        inc_seq_length shuffle_frames_of_nseqs update_batch_size conv_pad_seq_len_to_power use_dummy_datasets
        eval_output_file_per_seq dry_run dataset_random_seed_offset reset_updater_vars_mod_step
        store_tf_profile debug_save_updater_vars
        debug_print_layer_output debug_print_layer_output_shape debug_runtime_sanity_checks
        """.split(),  # noqa: SIM905
        _OFF,
    ),
}


def refuse_unsupported_keys(config: Config, keys: Iterable[str] = UNSUPPORTED_KEYS) -> None:
    """Raise a `ConfigError` if one of `keys` is set to a value that tfengine does not support."""
    for key in keys:
        value, harmless = config.typed_value(key), UNSUPPORTED_KEYS[key]
        is_switch = harmless is _OFF or True in harmless
        if value not in harmless and not (is_switch and config.is_true(key) in harmless):
            raise config.error(key, f"tfengine does not support this. Remove the key, or pass ++{key} None.")
