"""Score a model on datasets."""

import logging
import pprint

from tfengine.config.settings import Settings
from tfengine.data import Dataset
from tfengine.errors import ConfigError, NetworkError
from tfengine.files import atomic_path
from tfengine.network.registry import Registry
from tfengine.training.checkpoints import inference_start
from tfengine.training.datasets import Datasets
from tfengine.training.feeding import make_provider
from tfengine.training.model import Model
from tfengine.training.passes import run_pass
from tfengine.training.scores import Scores, loss_fetches
from tfengine.training.setup import load_or_initialize, make_plan

log = logging.getLogger(__name__)


class Evaluator:
    def __init__(self, model: Model, settings: Settings) -> None:
        self._model, self._settings = model, settings
        self._emitted = model.emit(training=False)
        self._fetches = {"losses": loss_fetches(self._emitted), **model.side_effects(self._emitted)}

    @property
    def changes_parameters(self) -> bool:
        """True for the batch norm of old configs, whose statistics move outside training too."""
        return bool(self._emitted.assignments)

    def score(self, name: str, dataset: Dataset, epoch: int) -> Scores:
        model, title = self._model, f"epoch {epoch} {name}"
        limit = self._settings.data.max_seq_length if name == "dev" else None  # as in RETURNN, whose rates follow it
        provider = make_provider(dataset, epoch, model.plan, self._settings.data, {"max_seq_length": limit})
        result = run_pass(title, provider, self._emitted, model.runner(self._fetches), self._settings.run)
        log.info(f"{title}: {result.summary(name)}")
        return result.scores


def evaluate(settings: Settings, registry: Registry) -> None:
    """The task "eval"."""
    datasets = Datasets(settings).for_evaluation()
    if not datasets:
        raise ConfigError('there is nothing to evaluate on. Set one of the keys "dev", "eval" and "eval_datasets".')
    plan = make_plan(settings, registry, next(iter(datasets.values())))
    if not plan.loss_nodes:
        raise NetworkError('there is nothing to evaluate. Give a layer a loss, such as "loss": "ce".')
    start = inference_start(settings.checkpoints)
    with Model(plan, settings.run) as model:
        load_or_initialize(model, start)
        evaluator = Evaluator(model, settings)
        scores = {name: evaluator.score(name, dataset, max(start.epoch, 1)) for name, dataset in datasets.items()}
    if path := settings.output.eval_output_file:
        table = {
            name: {
                "score": {f"cost:{layer}": mean for layer, mean in result.means("value").items()},
                "error": {f"error:{layer}": mean for layer, mean in result.means("error").items()},
            }
            for name, result in scores.items()
        }
        with atomic_path(path) as scratch:
            scratch.write_text(pprint.pformat(table) + "\n", encoding="utf-8")
        log.info(f"wrote {path}")
