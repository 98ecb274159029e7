"""Every config key that the engine reads, with its type and default. docs/reference/config.rst explains them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from tfengine.config.config import Config
from tfengine.config.keys.extent import check_extent
from tfengine.config.keys.fine_tuning import Lora, Patterns
from tfengine.config.keys.measures import MEASURES
from tfengine.config.keys.pretrained import StartingModel
from tfengine.config.keys.schedule import Sawtooth, Schedule
from tfengine.config.keys.unsupported import UNSUPPORTED_KEYS, refuse_unsupported_keys
from tfengine.errors import OptionError, nearest
from tfengine.options import check_range, option_types, parse_nested

LATEST_BEHAVIOR_VERSION = 38
T = TypeVar("T")
PerKey = int | Mapping[str, int]
OPTIMIZER_FLAGS = ("adam", "nadam", "adadelta", "adagrad", "rmsprop")
"""The keys that choose an optimizer. The first that is set wins."""
LM_KEYS = ("search_lm", "search_lm_weight", "word_bonus", "boosted_words", "boost_weight")
"""The keys that bring a language model or boosted words into a search."""
TEST_SCORES = tuple(f"eval_{kind}" for kind in ("score", "error", *MEASURES))
"""The prefixes of the names of the test set's scores."""
OPTIONS_OF_OTHER_REDUCE_TYPE = {"grad": ("param_sync_step", "param_sync_time_diff"), "param": ("avg_grad",)}
"""For each `reduce_type`, the options of `distributed` that it does not read."""


def _refuse_test_scores(key: str, measures: Sequence[str]) -> None:
    for name in measures:
        if name.startswith(TEST_SCORES):
            raise OptionError(
                key, f'"{name}" is a score of the test set, which must not shape the model. Use a score of "dev".'
            )


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The keys for the task, the device, logging and limits."""

    task: Literal[
        "train", "eval", "forward", "search", "dump", "compute_priors", "initialize_model", "hyper_param_tuning"
    ] = "train"
    hyper_param_tuning: Mapping[str, Any] | None = None
    startup_callback: Callable[..., Any] | None = None
    device: Literal["cpu", "gpu", "cuda"] | None = None
    tf_session_opts: Mapping[str, Any] | None = None
    native_kernels: bool | None = None
    mixed_precision: Literal["bfloat16", "float16"] | None = None
    quantize: Literal["int8"] | None = None
    maximize_grad_norm: float = 0.0
    """It needs second derivatives, which only TensorFlow's own ops have, and so also decides the kernels."""
    random_seed: int = 42
    log: str | Sequence[str] = ()
    log_verbosity: int = 3
    log_batch_size: bool = False
    log_grad_norm: bool = False
    tf_log_dir: bool | str = True
    metrics_interval_steps: int = 10
    debug_grad_summaries: bool = False
    store_metadata_mod_step: int | None = None
    tf_log_memory_usage: bool = False
    debug_print_layer_output_template: bool = False
    calculate_exp_loss: bool = False
    stall_warning_seconds: float = 300.0
    limits: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        check_range(self, "random_seed", "log_verbosity", "stall_warning_seconds", "metrics_interval_steps", least=0)
        check_range(self, "store_metadata_mod_step", least=0)
        if self.debug_grad_summaries and not self.metrics_interval_steps:
            raise OptionError("debug_grad_summaries", 'adds to the records of steps. Set "metrics_interval_steps".')
        if self.native_kernels and self.mixed_precision == "float16":
            raise OptionError("native_kernels", 'they have no float16. Remove the key, or use "bfloat16".')


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """The keys that describe the network and its inputs."""

    network: Mapping[str, Any] | None = None
    extern_data: Mapping[str, Any] | None = None
    num_inputs: int | None = None
    num_outputs: int | Sequence[int] | Mapping[str, Any] | None = None
    sparse_input: bool = False
    default_input: str = "data"
    target: str = "classes"
    behavior_version: int = 0
    batch_invariant: bool = True
    optimize_move_layers_out: bool = True
    search_train_network_layers: Sequence[str] | None = None
    param_variational_noise: float | None = None
    param_dropout: float | None = None
    param_dropout_min_ndim: int | None = None
    frozen_layers: Patterns | None = None
    lora: Mapping[str, Any] | Literal[False] | None = None
    flat_net_construction: bool = True  # asks RETURNN not to recurse, which we never do
    debug_add_check_numerics_on_output: bool = False
    debug_add_check_numerics_ops: bool = False

    def __post_init__(self) -> None:
        check_range(self, "behavior_version", least=0, below=LATEST_BEHAVIOR_VERSION + 1)
        check_range(self, "param_variational_noise", "param_dropout_min_ndim", least=0)
        check_range(self, "param_dropout", least=0, below=1)
        _ = self.lora_options

    @property
    def lora_options(self) -> Lora | None:
        """The parsed key `lora`, or None if it is off."""
        return parse_nested("lora", Lora, self.lora) if isinstance(self.lora, Mapping) else None

    @property
    def is_fine_tuning(self) -> bool:
        """Whether `frozen_layers` or `lora` is set."""
        return bool(self.frozen_layers) or isinstance(self.lora, Mapping)

    @property
    def checks_numerics(self) -> bool:
        return self.debug_add_check_numerics_on_output or self.debug_add_check_numerics_ops


@dataclass(frozen=True, kw_only=True)
class StageSettings:
    """The keys that change the network from epoch to epoch."""

    get_network: Callable[..., Any] | None = None
    pretrain: bool | Literal["default"] | Mapping[str, Any] = False
    pretrain_construction_algo: Any = None
    pretrain_repetitions: Any = None
    pretrain_copy_output_layer: Any = None
    pretrain_learning_rate: float | None = None


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """The keys for the datasets and their batching."""

    train: Any = None
    dev: Any = None
    eval: Any = None
    eval_datasets: Mapping[str, Any] | None = None
    batching: str | None = None
    chunking: Any = None
    chunk_eval: bool = False
    min_chunk_size: PerKey | None = None
    chunking_variance: float | None = None
    window: int | None = None
    context_window: Any = None
    cache_size: Any = None
    batch_size: PerKey = 1
    max_seqs: int = -1
    max_seq_length: float | Mapping[str, float] | None = None
    min_seq_length: float | Mapping[str, float] | None = None
    max_pad_size: PerKey | None = None
    seq_drop: float = 0.0
    shuffle_batches: bool = False
    enforce_min_len1: bool = False

    def __post_init__(self) -> None:
        check_range(self, "batch_size", least=1)
        if "train" in (self.eval_datasets or {}):
            raise OptionError("eval_datasets", 'the name "train" is taken by the training scores. Use "devtrain", say.')
        check_range(self, "seq_drop", least=0, below=1)
        if self.max_seqs < 1 and self.max_seqs != -1:
            raise OptionError("max_seqs", f"must be at least 1, or -1 for no limit, found {self.max_seqs}.")

    def dataset_names(self) -> list[str]:
        """Return the names of all datasets that the config sets."""
        own = [name for name in ("train", "dev", "eval") if getattr(self, name)]
        return list(dict.fromkeys([*own, *(self.eval_datasets or ())]))


@dataclass(frozen=True, kw_only=True)
class UpdateSettings:
    """The keys for the optimizer and the processing of gradients."""

    optimizer: str | Mapping[str, Any] | None = None
    adam: bool = False
    nadam: bool = False
    adadelta: bool = False
    adagrad: bool = False
    rmsprop: bool | float = False
    momentum: float = 0.0
    optimizer_epsilon: float = 1e-16
    accum_grad_multiple_step: int = 0
    gradient_noise: float = 0.0
    gradient_clip: float = 0.0
    gradient_clip_norm: float = 0.0
    gradient_clip_global_norm: float = 0.0
    gradient_nan_inf_filter: bool = False
    decouple_constraints: bool = False
    dynamic_learning_rate: Callable[..., Any] | Mapping[str, float] | Literal[False] | None = None
    stop_on_nonfinite_train_score: bool = True
    max_nonfinite_steps: int = 0
    moving_average_decay: float = 0.0

    def __post_init__(self) -> None:
        clips = ("gradient_clip", "gradient_clip_norm", "gradient_clip_global_norm")
        check_range(self, *clips, "gradient_noise", "accum_grad_multiple_step", "optimizer_epsilon", least=0)
        check_range(self, "max_nonfinite_steps", least=0)
        check_range(self, "momentum", "moving_average_decay", least=0, below=1)
        self.sawtooth()

    def sawtooth(self) -> Sawtooth | None:
        """Return the parsed `dynamic_learning_rate` if it is a dict, and otherwise None."""
        given = self.dynamic_learning_rate
        return parse_nested("dynamic_learning_rate", Sawtooth, given) if given and isinstance(given, Mapping) else None


@dataclass(frozen=True, kw_only=True)
class RateSettings:
    """The keys for the learning rate and its control."""

    learning_rate: float = 1.0
    learning_rates: float | Sequence[float] | Mapping[int, float] = ()
    min_learning_rate: float = 0.0
    learning_rate_schedule: Mapping[str, Any] | None = None
    learning_rate_control: Literal[
        "constant", "newbob", "newbob_rel", "newbob_relative", "newbob_abs", "newbob_multi_epoch"
    ] = "constant"
    learning_rate_control_error_measure: str | Sequence[str] = ()
    learning_rate_control_relative_error_relative_lr: bool = False
    learning_rate_control_min_num_epochs_per_new_lr: int = 0
    use_learning_rate_control_always: bool = False
    learning_rate_decay: float | Callable[[float], float] | None = None
    learning_rate_growth: float | Callable[[float], float] | None = None
    newbob_learning_rate_decay: float | Callable[[float], float] = 0.5
    newbob_learning_rate_growth: float | Callable[[float], float] = 1.0
    newbob_error_threshold: float = -0.01
    newbob_relative_error_threshold: float = -0.01
    newbob_relative_error_grow_threshold: float | None = None
    newbob_relative_error_div_by_old: bool = False
    newbob_multi_num_epochs: int = 5
    newbob_multi_update_interval: int | None = None

    def __post_init__(self) -> None:
        check_range(self, "learning_rate", "learning_rates", "min_learning_rate", least=0)
        check_range(self, "newbob_multi_num_epochs", "newbob_multi_update_interval", least=1)
        self.schedule()
        _refuse_test_scores("learning_rate_control_error_measure", self.measures)

    @property
    def measures(self) -> Sequence[str]:
        """`learning_rate_control_error_measure`, as a list."""
        names = self.learning_rate_control_error_measure
        return [names] if isinstance(names, str) else names

    @property
    def listed(self) -> Mapping[int, float]:
        """`learning_rates`, as a dict by epoch."""
        rates = self.learning_rates
        if isinstance(rates, Mapping):
            return rates
        return dict(enumerate([rates] if isinstance(rates, int | float) else rates, 1))

    def schedule(self) -> Schedule:
        return parse_nested("learning_rate_schedule", Schedule, self.learning_rate_schedule or {})


@dataclass(frozen=True, kw_only=True)
class CheckpointSettings:
    """The keys for saving and loading checkpoints, and for when training ends."""

    model: str = "models/model"  # a config that sets none has its `default_model`
    num_epochs: int = 5
    save_interval: int = 1
    save_interval_steps: int = 0
    save_interval_seconds: float = 1800.0
    cleanup_old_models: bool | Mapping[str, Any] = False
    learning_rate_file: str | None = None
    best_epoch_measure: str | None = None
    early_stopping_patience: int = 0
    early_stopping_min_delta: float = 0.0
    load: str | None = None
    load_epoch: int | Literal["best", "average"] | None = None
    epoch: int | None = None
    start_epoch: int | Literal["auto"] = "auto"
    import_model_train_epoch1: str | None = None
    allow_random_model_init: bool = False
    preload_from_files: Mapping[str, Mapping[str, Any]] | None = None
    pretrained_model: StartingModel | None = None
    save_frozen_layers: bool = False
    accept_changed_setup: bool = False
    overridden: frozenset[str] = frozenset()
    """The keys that the command line has set. This field is not a config key itself."""

    def __post_init__(self) -> None:
        _refuse_test_scores("best_epoch_measure", [self.best_epoch_measure or ""])
        check_range(self, "save_interval", "start_epoch", least=1)
        check_range(self, "num_epochs", "save_interval_steps", "save_interval_seconds", least=0)
        check_range(self, "early_stopping_patience", "early_stopping_min_delta", least=0)
        if self.early_stopping_min_delta and not self.early_stopping_patience:
            raise OptionError("early_stopping_min_delta", 'needs "early_stopping_patience". Set that, or remove this.')

    @property
    def rate_file(self) -> str:
        """The path of the learning-rate file, by default beside the model."""
        return self.learning_rate_file or f"{self.model}.learning_rates"


@dataclass(frozen=True, kw_only=True)
class OutputSettings:
    """The keys of the tasks that write results: forward, search, eval and dump."""

    dump_data: Any = "train"
    forward_data: Any = "eval"
    forward_batch_size: PerKey | None = None
    forward_output_layer: str | None = None
    forward_callback: Any = None
    forward_override_hdf_output: bool = False
    output_file: str | None = None
    forward_use_search: bool = False
    search_data: Any = "eval"
    search_output_layer: str = "output"
    search_output_file: str | None = None
    search_output_file_format: Literal["txt", "py", "jsonl"] | None = None
    search_do_eval: bool = True
    ctc_beam_size: int | None = None
    search_lm: str | None = None
    search_lm_weight: float | None = None
    word_bonus: float | None = None
    boosted_words: str | Sequence[str] | None = None
    boost_weight: float | None = None
    eval_output_file: str | None = None
    measure_data: Any = None

    def __post_init__(self) -> None:
        check_range(self, "ctc_beam_size", least=1)
        check_range(self, "search_lm_weight", "boost_weight", least=0, below=100)
        check_range(self, "word_bonus", least=-100, below=100)

    @property
    def search_format(self) -> str:
        """The format of the search output. Only .jsonl changes the default, as RETURNN writes "txt" under any name."""
        is_jsonl = (self.search_output_file or "").lower().removesuffix(".gz").endswith(".jsonl")
        return self.search_output_file_format or ("jsonl" if is_jsonl else "txt")


@dataclass(frozen=True, kw_only=True)
class RankSettings:
    """The keys for training on several ranks."""

    distributed: bool | Mapping[str, Any] | None = None
    use_horovod: bool = False
    horovod_reduce_type: str | None = None
    horovod_param_sync_step: int | None = None
    horovod_param_sync_time_diff: float | None = None
    horovod_dataset_distribution: str | None = None
    horovod_avg_grad: bool | None = None
    horovod_scale_lr: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The validated keys of a config, by subject."""

    run: RunSettings
    network: NetworkSettings
    stages: StageSettings
    data: DataSettings
    update: UpdateSettings
    rates: RateSettings
    checkpoints: CheckpointSettings
    output: OutputSettings
    ranks: RankSettings

    def followed_scores(self) -> dict[str, Sequence[str]]:
        """Return the names of the scores that choose the learning rate and the best epoch, by config key."""
        best, is_constant = self.checkpoints.best_epoch_measure, self.rates.learning_rate_control == "constant"
        return {
            "learning_rate_control_error_measure": () if is_constant else self.rates.measures,
            "best_epoch_measure": [best] if best else (),
        }

    def conflicts(self) -> Iterator[OptionError]:
        """Yield an error for each combination of keys, across groups, that a training cannot follow."""
        checkpoints = self.checkpoints
        if self.rates.schedule().follows_epochs and not checkpoints.num_epochs:
            yield OptionError("learning_rate_schedule", 'a cosine needs an end. Set "total_steps", or "num_epochs".')
        if self.run.mixed_precision == "float16" and self.update.gradient_nan_inf_filter:
            yield OptionError("gradient_nan_inf_filter", 'would hide the overflows of "float16". Use "bfloat16".')
        rates, stages = self.rates, self.stages
        # A warm-up may begin below the floor, and the network of an epoch may set a rate of its own.
        highest = max({1: rates.learning_rate, **rates.listed}.values())
        follows_control = rates.learning_rate_control != "constant" and not (stages.get_network or stages.pretrain)
        if follows_control and rates.min_learning_rate > highest:
            yield OptionError(
                "min_learning_rate",
                f"{rates.min_learning_rate:g} lies above the learning rate {highest:g}, so a decay would raise the "
                "rate. Lower it.",
            )
        has_dev = self.data.dev or "dev" in (self.data.eval_datasets or {})
        if checkpoints.early_stopping_patience and not (has_dev or checkpoints.best_epoch_measure):
            yield OptionError("early_stopping_patience", 'needs a score to watch. Set "dev", or "best_epoch_measure".')


def read_settings(config: Config) -> Settings:
    """Validate all keys of a config. Raises a `ConfigError` for the first bad, unsupported or conflicting one."""
    refuse_unsupported_keys(config)
    settings = Settings(**{name: read_group(config, group) for name, group in option_types(Settings).items()})
    if settings.run.task == "train":
        for error in settings.conflicts():
            raise config.error(error.option, error.problem)
    return settings


def read_group(config: Config, group: type[T]) -> T:
    """Validate one group of keys, such as `RunSettings`. A key that is None gets its default."""
    values = {key: checked_key(config, key, kind) for key, kind in keys_of(group).items()}
    try:
        return make_group(config, group, {key: value for key, value in values.items() if value is not None})
    except OptionError as error:
        raise config.error(error.option, error.problem) from None


def make_group(config: Config, group: type[T], values: Mapping[str, Any]) -> T:
    """Build a group from `values`, the validated keys that are set."""
    if group is CheckpointSettings:
        model = values.get("model") or config.default_model
        values = {**values, "model": model, "overridden": frozenset(config.overrides)}
    return group(**values)


def checked_key(config: Config, key: str, kind: Any) -> Any:
    """Return one key's value, validated against the annotation `kind`, or None if it is unset."""
    check_extent(key, config.typed_dict.get(key))
    # In RETURNN's configs, `tf_log_dir = None` switches the events off, rather than choosing the default.
    return config.checked(key, kind, False if key == "tf_log_dir" and config.has(key) else None)


def keys_of(group: type) -> dict[str, Any]:
    """Return the annotation of each config key in a group."""
    return {key: kind for key, kind in option_types(group).items() if key != "overridden"}


def known_keys() -> set[str]:
    """Return every key that tfengine reads or refuses."""
    return {key for group in option_types(Settings).values() for key in keys_of(group)} | set(UNSUPPORTED_KEYS)


def misspelt_key(name: str) -> str | None:
    """Return the key that `name` surely misspells, or None. Short names like `targets` are often a config's own."""
    return nearest(name, known_keys(), cutoff=0.9) if len(name) >= 8 else None
