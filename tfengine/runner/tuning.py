"""The task "hyper_param_tuning": an evolutionary search, in which each trial is a short training from scratch."""

import contextlib
import logging
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfengine.config.hyperparameters import HyperParam, find_hyperparameters, set_values
from tfengine.config.keys.settings import read_settings
from tfengine.errors import ConfigError, OptionError, UserError
from tfengine.options import check_range, parse_nested
from tfengine.runner.opening import OpenConfig
from tfengine.runtime.job import Job
from tfengine.training.trainer import train

log = logging.getLogger(__name__)
_KEY = "hyper_param_tuning"
_MUTATION_DEVIATION = 0.1
_UNUSED_IN_TRIALS = (
    *("dev", "eval", "eval_datasets", "best_epoch_measure", "early_stopping_patience", "cleanup_old_models"),
    *("learning_rate_control", "learning_rate_control_error_measure", "learning_rate_file", "tf_log_dir"),
    *("load", "load_epoch", "start_epoch"),
)


@dataclass(frozen=True, kw_only=True)
class TuningOptions:
    """The entries of the key "hyper_param_tuning"."""

    num_tune_iterations: int
    num_individuals: int
    num_kill_individuals: int | None = None
    num_train_steps: int = 100
    num_best: int = 10
    num_threads: int = 1
    dry_run_first_individual: bool = True

    def __post_init__(self) -> None:
        check_range(self, "num_tune_iterations", "num_train_steps", "num_best", "num_threads", least=1)
        check_range(self, "num_individuals", least=2)
        check_range(self, "num_kill_individuals", least=1, below=self.num_individuals)


class Trial(NamedTuple):
    """A setting and its training score. `positions` are in [0, 1], one for each parameter."""

    score: float
    positions: np.ndarray
    values: Mapping[HyperParam, Any]


def tune(opened: OpenConfig, job: Job) -> dict[str, Any]:
    """Run the task. Return the best settings, from the best, each with its score and its values by place."""
    config = opened.config
    try:
        options = parse_nested(_KEY, TuningOptions, job.settings.run.hyper_param_tuning or {})
    except OptionError as error:
        raise ConfigError(f'key "{_KEY}": {error.problem}') from None
    places = dict(pair for key, value in config.tunable.items() for pair in find_hyperparameters(value, key))
    if not places:
        raise ConfigError(f'key "task": "{_KEY}" has nothing to tune. Give a key or an option as a HyperParam.')
    if job.context.num_ranks > 1 or not isinstance(job.settings.data.train, Mapping):
        raise ConfigError(f'key "task": "{_KEY}" needs a single rank, and "train" as a dict.')
    if options.num_threads > 1:
        log.warning('"num_threads" has no effect: the trials run one after another, each on all cores.')
    trials: list[Trial] = []

    def describe(trial: Trial) -> str:
        return f"score {trial.score:.6g} with " + ", ".join(f"{at} = {trial.values[p]!r}" for at, p in places.items())

    with tempfile.TemporaryDirectory() as folder:
        tags_file = _write_first_tags(job, options.num_train_steps, Path(folder))

        def run_trial(positions: np.ndarray, values: Mapping[HyperParam, Any]) -> Trial:
            set_values(config, values.__getitem__)
            is_dry_run = options.dry_run_first_individual and not trials
            score = _train(opened, job, tags_file) if is_dry_run else _try_training(opened, job, tags_file)
            trials.append(Trial(score, positions, values))
            log.info(f"trial {len(trials)}: {describe(trials[-1])}")
            return trials[-1]

        try:
            random = np.random.default_rng(job.settings.run.random_seed)
            _evolve(list(dict.fromkeys(places.values())), options, run_trial, random)
        finally:  # an interrupted search shows what it has found, too
            best = sorted((t for t in trials if math.isfinite(t.score)), key=lambda t: t.score)[: options.num_best]
            for rank, trial in enumerate(best, 1):
                log.info(f"best {rank}: {describe(trial)}")
    if not best:
        raise ConfigError(f'key "{_KEY}": no trial has finished with a finite score. See the warnings above.')
    return {"best": [{"score": t.score, "values": {at: t.values[p] for at, p in places.items()}} for t in best]}


def _evolve(
    parameters: Sequence[HyperParam],
    options: TuningOptions,
    run_trial: Callable[[np.ndarray, Mapping[HyperParam, Any]], Trial],
    random: np.random.Generator,
) -> None:
    """Try the defaults and random settings. Then repeatedly replace the worst by mutated children of the others."""

    def run_at(positions: np.ndarray) -> Trial:
        return run_trial(positions, {p: p.value_at(float(at)) for p, at in zip(parameters, positions, strict=True)})

    count = len(parameters)
    population = [run_trial(np.array([p.default_position() for p in parameters]), {p: p.default for p in parameters})]
    population += [run_at(random.uniform(size=count)) for _ in range(options.num_individuals - 1)]
    num_children = options.num_kill_individuals or options.num_individuals // 2
    for _ in range(options.num_tune_iterations - 1):
        survivors = sorted(population, key=lambda trial: trial.score)[:-num_children]
        population = list(survivors)
        for _ in range(num_children):
            first, second = (survivors[index].positions for index in random.integers(len(survivors), size=2))
            child = np.where(random.uniform(size=count) < 0.5, first, second)
            child = np.abs(child + random.normal(0, _MUTATION_DEVIATION, count))  # reflected at both bounds
            population.append(run_at(1 - np.abs(1 - child)))


def _write_first_tags(job: Job, count: int, folder: Path) -> Path:
    """Write the tags of the first `count` sequences of the first epoch to a file, and return its path."""
    dataset, path = job.datasets.for_training(), folder / "tags"
    dataset.init_seq_order(epoch=1)
    path.write_text("".join(f"{dataset.get_tag(index)}\n" for index in range(min(count, dataset.num_seqs))), "utf-8")
    return path


def _train(opened: OpenConfig, job: Job, tags_file: Path) -> float:
    """Train one epoch on the listed sequences, with the config's current values. Return the training score."""
    config = opened.config
    with tempfile.TemporaryDirectory() as folder:
        dataset = {**config.typed_value("train"), "seq_list_filter_file": str(tags_file), "partition_epoch": 1}
        config.update({"task": "train", "train": dataset, "model": f"{folder}/model", "num_epochs": 1})
        config.update(dict.fromkeys(_UNUSED_IN_TRIALS))
        with opened.job(read_settings(config), job.context, job.stop) as trial_job:
            epochs = train(trial_job)["epochs"]
    if not epochs:  # all of its steps were skipped
        return math.inf
    scores = {name: score for name, score in epochs[0].items() if name.startswith("train_score") and ":" not in name}
    return float(scores.get("train_score_output", sum(scores.values())))


def _try_training(opened: OpenConfig, job: Job, tags_file: Path) -> float:
    """Call `_train` without its log. A setting that is refused or diverges gets an infinite score."""
    try:
        with _only_errors_logged():
            score = _train(opened, job, tags_file)
    except UserError as error:
        log.warning(f"the trial failed: {error}")
        return math.inf
    return score if math.isfinite(score) else math.inf


@contextlib.contextmanager
def _only_errors_logged() -> Iterator[None]:
    logger = logging.getLogger("tfengine")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
