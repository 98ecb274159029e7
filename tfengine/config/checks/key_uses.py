"""Which command reads which config key, and which keys are overruled by the value of another."""

from collections.abc import Iterator, Mapping
from typing import Any

from tfengine.config.keys.measures import split_measure
from tfengine.config.keys.settings import (
    LM_KEYS,
    OPTIMIZER_FLAGS,
    OPTIONS_OF_OTHER_REDUCE_TYPE,
    NetworkSettings,
    RankSettings,
    RateSettings,
    Settings,
    StageSettings,
    UpdateSettings,
    keys_of,
)

_ANY = {"task", "limits"}
_JOB = {*_ANY, "startup_callback", "log", "log_verbosity"}
_STAGES = {*keys_of(StageSettings)} - {"pretrain_learning_rate"}
_NUMERICS = {"debug_add_check_numerics_on_output", "debug_add_check_numerics_ops"}
_PARAM_NOISE = {"param_variational_noise", "param_dropout", "param_dropout_min_ndim"}
_FINE_TUNING = {"frozen_layers", "lora"}
_NETWORK = {*keys_of(NetworkSettings), *_STAGES} - {*_NUMERICS, *_PARAM_NOISE, *_FINE_TUNING}
_NETWORK -= {"search_train_network_layers"}
_TRAINING_SET = {"train", "window", "context_window"}
_DATASETS = {*_TRAINING_SET, "dev", "eval", "eval_datasets"}
_CHUNKS = {"chunking", "chunk_eval", "min_chunk_size", "chunking_variance"}
_TRAINING_BATCHES = {
    *("batching", "batch_size", "max_seqs", "max_seq_length", "min_seq_length", "max_pad_size", "seq_drop"),
    *("shuffle_batches", *_CHUNKS),
}
_SCORES = {"model", "learning_rate_file", "best_epoch_measure"}
_CHECKPOINT = {*_SCORES, "load", "load_epoch", "epoch", "num_epochs"}
_FIRST_CHECKPOINT = {"model", "load", "load_epoch", "start_epoch", "import_model_train_epoch1"}
_MODEL = {
    *(*_JOB, *_NETWORK, "device", "tf_session_opts", "native_kernels", "mixed_precision", "random_seed"),
    *("preload_from_files", "pretrained_model"),
}
_PLAN = {"search_train_network_layers", "debug_print_layer_output_template"}
_TRAINED_MODEL = {*_MODEL, *_DATASETS, *_NUMERICS, *_CHECKPOINT, "allow_random_model_init"}
_PASS = {
    *("batch_size", "max_seqs", "enforce_min_len1", "log_batch_size", "tf_log_memory_usage", "stall_warning_seconds"),
    *("debug_print_layer_output_template", *keys_of(RankSettings)),
}
_STEPS = {
    *(*_MODEL, *_PLAN, *_DATASETS, *_NUMERICS, *_FIRST_CHECKPOINT, *_TRAINING_BATCHES, *keys_of(UpdateSettings)),
    *("enforce_min_len1", "cache_size", "maximize_grad_norm", *_PARAM_NOISE, *_FINE_TUNING),
}
_RESULT = {"search_output_layer", "forward_output_layer", "ctc_beam_size"}
_HEAD = {*_RESULT, "search_data", "forward_data"}

KEYS_OF_COMMAND: dict[str, set[str]] = {
    "train": {
        *(*_STEPS, *_PASS, *_SCORES, *keys_of(RateSettings), "pretrain_learning_rate", "accept_changed_setup"),
        *("num_epochs", "save_interval", "save_interval_steps", "save_interval_seconds", "cleanup_old_models"),
        *("early_stopping_patience", "early_stopping_min_delta", "save_frozen_layers"),
        *("log_grad_norm", "tf_log_dir", "metrics_interval_steps", "calculate_exp_loss"),
        *("debug_grad_summaries", "store_metadata_mod_step", *_RESULT, *LM_KEYS),
    },
    "profile": _STEPS - {"max_nonfinite_steps"},
    "hyper_param_tuning": {
        *(_STEPS - {"model", "load", "load_epoch", "start_epoch", "dev", "eval", "eval_datasets", "chunk_eval"}),
        *("hyper_param_tuning", "learning_rate", "learning_rates", "learning_rate_schedule", "pretrain_learning_rate"),
    },
    "initialize_model": {*_MODEL, *_PLAN, *_TRAINING_SET, *_FIRST_CHECKPOINT, *keys_of(RankSettings)},
    "eval": {
        *_TRAINED_MODEL,
        *_PLAN,
        *_PASS,
        *_CHUNKS,
        *_RESULT,
        *LM_KEYS,
        "calculate_exp_loss",
        "eval_output_file",
        "measure_data",
        "quantize",
    },
    "forward": {
        *(*_TRAINED_MODEL, *_PASS, "forward_data", "forward_batch_size", "forward_output_layer", "forward_callback"),
        *("forward_use_search", "output_file", "forward_override_hdf_output", "quantize"),
    },
    "search": {
        *(*_TRAINED_MODEL, *_PASS, "search_data", "search_output_layer", "search_output_file"),
        *("search_output_file_format", "search_do_eval", "ctc_beam_size", "quantize", *LM_KEYS),
    },
    "tune-lm": {*_TRAINED_MODEL, *_PLAN, *(_PASS - keys_of(RankSettings).keys()), *_RESULT, *LM_KEYS, "quantize"},
    "ngram": {*_JOB, *_DATASETS, *_CHECKPOINT, *_NETWORK, *_HEAD, "pretrained_model"} - {"ctc_beam_size"},
    "compute_priors": {
        *(_TRAINED_MODEL - {"dev", "eval", "eval_datasets"}),
        *(_CHUNKS - {"chunk_eval"}),
        *(*_PASS, "batching", "max_seq_length", "forward_output_layer", "output_file"),
    },
    "dump": {
        *(*_JOB, *_DATASETS, *_CHECKPOINT, *keys_of(RankSettings)),
        *("batching", "dump_data", "output_file", "forward_override_hdf_output"),
    },
    "predict": {*_TRAINED_MODEL, *_HEAD, *LM_KEYS, "batch_size", "quantize"},
    "generate": {*_TRAINED_MODEL, *_HEAD, "search_lm", "search_lm_weight", "quantize"} - {"window"},
    "align": {*_TRAINED_MODEL, *_HEAD, "batch_size", "quantize"} - {"ctc_beam_size", "window"},
    "export": {*_TRAINED_MODEL, *_HEAD} - {"mixed_precision"},
    "average": {*_JOB, *_SCORES},
    "inspect": {*_ANY, *_DATASETS, *_CHECKPOINT, *_TRAINING_BATCHES},
    "inspect --nproc": {*_ANY, *_DATASETS, *_CHECKPOINT, *_TRAINING_BATCHES, *_NETWORK, *keys_of(RankSettings)},
    "score": {*_ANY, *_DATASETS, *_CHECKPOINT, *_NETWORK, *_RESULT, "search_data"},
    "plot": {"task", "model", "learning_rate_file"},
    "plot --attention": {*_TRAINED_MODEL, *_PLAN, "enforce_min_len1"},
    "plot --network": {*_JOB, *_NETWORK, *_PLAN, *_TRAINING_SET, *_CHECKPOINT, "search_output_layer"},
}


def overruled_keys(settings: Settings, command: str) -> dict[str, str]:
    """Return the keys that the command does not read because of another key's value, each with reason and remedy."""
    groups = [
        _overruled_network_keys,
        _overruled_optimizer_keys,
        _overruled_rate_keys,
        _overruled_data_keys,
        _overruled_checkpoint_keys,
        _overruled_output_keys,
        _overruled_rank_keys,
    ]
    return {key: reason for group in groups for keys, reason in group(settings, command) for key in keys}


_Reasons = Iterator[tuple[list[str], str]]
"""Groups of keys that are not read, each with the sentence that says why."""


def _replaced_by(key: str) -> str:
    return f'"{key}" takes its place. Change that, or add ++{key} None.'


def _overruled_network_keys(settings: Settings, _: str) -> _Reasons:
    network, stages = settings.network, settings.stages
    if network.extern_data:
        yield ["num_inputs", "num_outputs", "sparse_input"], _replaced_by("extern_data")
    elif network.num_outputs is None:
        yield ["num_inputs", "sparse_input"], '"num_outputs" is not set, so the data describes itself. Set it too.'
    if stages.get_network and not stages.pretrain:
        yield ["network"], _replaced_by("get_network")
    options = [key for key in keys_of(StageSettings) if key.startswith("pretrain_")]
    if not stages.pretrain:
        yield [*options, "use_learning_rate_control_always"], '"pretrain" is not set. Set it too.'
    elif isinstance(stages.pretrain, Mapping):
        given = [key for key in options if key.removeprefix("pretrain_") in stages.pretrain]
        yield given, '"pretrain" has that option too. Change it there.'


def _overruled_optimizer_keys(settings: Settings, _: str) -> _Reasons:
    update = settings.update
    flags = [flag for flag in OPTIMIZER_FLAGS if getattr(update, flag)]
    if update.optimizer:
        yield list(OPTIMIZER_FLAGS), _replaced_by("optimizer")
    elif flags:
        yield flags[1:], _replaced_by(flags[0])
    options: Mapping[str, Any] = update.optimizer if isinstance(update.optimizer, Mapping) else {}
    for key, option in (("momentum", "momentum"), ("optimizer_epsilon", "epsilon")):
        if option in options:
            yield [key], f'"optimizer" has its own "{option}". Change it there.'
    name = str(options.get("class") or update.optimizer or (flags[0] if flags else "sgd"))
    if name.lower().removesuffix("optimizer") in ("sgd", "gradientdescent", "momentum", "adagrad"):
        yield ["optimizer_epsilon"], f'the optimizer "{name}" has no epsilon. Remove it.'


def _overruled_rate_keys(settings: Settings, _: str) -> _Reasons:
    rates, control = settings.rates, settings.rates.learning_rate_control
    if 1 in rates.listed:
        yield ["learning_rate"], _replaced_by("learning_rates")
    newbob = [key for key in keys_of(RateSettings) if key.startswith(("newbob_", "learning_rate_control_"))]
    multi_epoch_keys = [key for key in newbob if "multi" in key or "grow_threshold" in key]
    if control == "constant":
        unread = [*newbob, "min_learning_rate", "learning_rate_decay", "learning_rate_growth"]
    elif control == "newbob_abs":
        unread = [*multi_epoch_keys, *(key for key in newbob if "relative" in key)]
    else:
        unread = ["newbob_error_threshold"]
        if control != "newbob_multi_epoch":
            unread += multi_epoch_keys
    yield unread, f'"learning_rate_control" is "{control}", which does not read it. Choose another, or remove it.'
    for key in ("learning_rate_decay", "learning_rate_growth"):
        if getattr(rates, key):
            yield [f"newbob_{key}"], _replaced_by(key)


def _overruled_data_keys(settings: Settings, command: str) -> _Reasons:
    data = settings.data
    if command in ("train", "profile") and isinstance(data.train, Mapping):
        for key, option in {"batching": "seq_ordering", "chunking": "chunking"}.items():
            if data.train.get(option) and not (key == "chunking" and data.chunk_eval):
                yield [key], f'"train" has its own "{option}". Change it there.'
    elif command in ("train", "profile") and hasattr(data.train, "init_seq_order"):
        yield ["batching", "chunking"], '"train" is a finished dataset. Give it that option when making it.'
    is_plain = isinstance(data.train, str) or (isinstance(data.train, Mapping) and not data.train.get("chunking"))
    if not data.chunking:
        unread = ["min_chunk_size", "chunking_variance"] if is_plain and command in ("train", "profile") else []
        yield ["chunk_eval", *unread], '"chunking" is not set. Set it too.'
    if command == "eval" and not data.chunk_eval:
        yield ["chunking"], 'only the training data is chunked, unless "chunk_eval" is set. Set it too.'
    # Otherwise they may be all that tells how to read an input.
    knows_inputs = "columns" in data.dev if isinstance(data.dev, Mapping) else settings.checkpoints.pretrained_model
    if command in ("predict", "align", "generate") and knows_inputs:
        yield ["search_data", "forward_data"], f"{command} takes its inputs as arguments. Give the file there."
    if command in ("forward", "search", "dump"):
        chosen = getattr(settings.output, f"{command}_data")
        name = chosen if isinstance(chosen, str) else None
        unread = [key for key in ("dev", "eval") if key != name]
        if name not in (data.eval_datasets or {}):
            unread.append("eval_datasets")
        yield unread, f'{command} reads the dataset that "{command}_data" names. Set that instead.'


def _overruled_checkpoint_keys(settings: Settings, command: str) -> _Reasons:
    keys = settings.checkpoints
    entries = (keys.preload_from_files or {}).values()
    may_need_base = settings.network.is_fine_tuning
    if not may_need_base:
        yield ["save_frozen_layers"], 'checkpoints hold all variables unless "frozen_layers" or "lora" is set.'
    kinds = {bool(entry.get("init_for_train")) for entry in entries}
    if command in ("train", "profile") and kinds == {False}:
        yield ["preload_from_files"], 'a training loads only the entries with "init_for_train". Set that.'
    elif command not in ("train", "profile", "initialize_model") and kinds == {True} and not may_need_base:
        yield ["preload_from_files"], 'only a training loads the entries with "init_for_train". Remove that.'
    if command in ("train", "profile", "initialize_model"):
        if isinstance(keys.load_epoch, str):
            yield ["load_epoch"], f'a training cannot start from "{keys.load_epoch}". Name the checkpoint with ++load.'
        if isinstance(keys.start_epoch, int) and (keys.load or keys.start_epoch > 1):
            if keys.load_epoch != keys.start_epoch - 1:
                yield ["load_epoch"], _replaced_by("start_epoch")
            yield ["import_model_train_epoch1"], _replaced_by("load" if keys.load else "start_epoch")
        elif keys.import_model_train_epoch1:
            yield ["load", "load_epoch"], _replaced_by("import_model_train_epoch1")
    elif keys.load_epoch and keys.epoch != keys.load_epoch and command != "compute_priors":
        yield ["epoch"], _replaced_by("load_epoch")


def _overruled_output_keys(settings: Settings, command: str) -> _Reasons:
    output = settings.output
    if command == "forward" and output.forward_batch_size:
        yield ["batch_size"], _replaced_by("forward_batch_size")
    if command == "forward" and output.forward_callback is not None:
        yield ["output_file", "forward_override_hdf_output"], _replaced_by("forward_callback")
    if command == "search" and not output.search_output_file:
        yield ["search_output_file_format"], "no file is written. Add ++search_output_file PATH."
    if not output.search_lm:
        yield ["search_lm_weight", "word_bonus"], '"search_lm" is not set. Set it too.'
    if not output.boosted_words:
        yield ["boost_weight"], '"boosted_words" is not set. Set it too.'
    if command == "eval" and not output.measure_data:
        yield [*_RESULT, *LM_KEYS], 'eval predicts only for the measures on "measure_data". Set that too.'
    followed = [name for names in settings.followed_scores().values() for name in names]
    if command == "train" and not any(map(split_measure, followed)):
        yield [*_RESULT, *LM_KEYS], 'a training predicts only if "best_epoch_measure" is like "dev_wer". Remove it.'
    if (
        command in ("predict", "align", "generate", "export", "eval", "train", "score", "ngram", "tune-lm")
        and output.search_output_layer != "output"
    ):
        yield ["forward_output_layer"], _replaced_by("search_output_layer")


def _overruled_rank_keys(settings: Settings, _: str) -> _Reasons:
    ranks = settings.ranks
    given = ranks.distributed if isinstance(ranks.distributed, Mapping) else {}
    kind = given.get("reduce_type") or ranks.horovod_reduce_type or "grad"
    unread = [f"horovod_{option}" for option in OPTIONS_OF_OTHER_REDUCE_TYPE.get(str(kind), ())]
    yield unread, f'the reduce_type "{kind}" does not read it. Choose the other, or remove it.'
    if ranks.horovod_param_sync_time_diff is not None:
        yield ["horovod_param_sync_step"], _replaced_by("horovod_param_sync_time_diff")
