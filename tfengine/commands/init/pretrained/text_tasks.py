"""The choices of `tfengine init --from` for the tasks of text models."""

import math
from typing import Any, ClassVar, final

from tfengine.commands.init.pretrained.task_setup import TaskSetup, Training, TrainingData, steps_per_epoch
from tfengine.errors import UserError
from tfengine.measures.spans import are_span_tags
from tfengine.pretrained import PretrainedModel

_BATCH_TOKENS, _BATCH_ROWS = 2048, 32
_HEAD_FACTORS = {"pooler": 5, "output": 20}
"""At the encoder's learning rate, a new head's small weights take hundreds of steps to give confident scores."""
_STEPS, _OPERATIONS = 2800, 1.2e14
"""An encoder trains for this many steps, unless they would take more floating-point operations."""


@final
class EmbeddingSetup(TaskSetup):
    """An encoder without a head."""

    tasks = ("embedding",)
    kinds = ()
    example = 'tfengine predict {config} "A text"'

    def check(self, model: PretrainedModel, *, has_data: bool) -> None:
        if has_data:
            raise UserError(f"{model.files.name}: has no head to train. Write init classifier or init tagger.")

    def training(self, model: PretrainedModel, data: TrainingData) -> Training:
        raise AssertionError("`check` refuses data")


@final
class ClassifierSetup(TaskSetup):
    """One class for each text."""

    tasks = kinds = ("classifier",)
    target_units = "labels"
    may_truncate = True
    example = 'tfengine predict {config} "A text"'

    def training(self, model: PretrainedModel, data: TrainingData) -> Training:
        return _encoder_training(model, data, labels_per_row=1, measure="dev_error")


@final
class TaggerSetup(TaskSetup):
    """One tag for each word."""

    tasks = kinds = ("tagger",)
    target_units = "words"
    example = 'tfengine predict {config} "Some words"'

    def training(self, model: PretrainedModel, data: TrainingData) -> Training:
        measure = "dev_f1" if are_span_tags(set(data.labels) - {"<unk>"}) else "dev_error"
        return _encoder_training(model, data, labels_per_row=float(data.lengths["classes"].mean()), measure=measure)


@final
class LanguageModelSetup(TaskSetup):
    """A decoder alone."""

    tasks = kinds = ("lm",)
    example = 'tfengine generate {config} "Once upon a time"'

    def training(self, model: PretrainedModel, data: TrainingData) -> Training:
        return _decoder_training(data, _by_width(model, 1e-4, power=1))


@final
class Seq2SeqSetup(TaskSetup):
    """From one text to another."""

    tasks = ("seq2seq",)
    kinds = ("transformer", "attention")
    variables: ClassVar[dict[str, Any]] = {"beam_size": 1}
    example = 'tfengine predict {config} "A text"'

    def training(self, model: PretrainedModel, data: TrainingData) -> Training:
        return _decoder_training(data, 3e-4)


def _encoder_training(model: PretrainedModel, data: TrainingData, *, labels_per_row: float, measure: str) -> Training:
    weights = sum(math.prod(shape) for name, shape in model.weights.shapes.items() if name.startswith("encoder"))
    affordable = _OPERATIONS / (6 * weights * int(data.lengths["data"].sum()))
    wanted = _STEPS / steps_per_epoch(data, _BATCH_TOKENS, _BATCH_ROWS)
    head = {name: factor for name, factor in _HEAD_FACTORS.items() if name in model.blueprint.network}
    return Training(
        batch_size=_BATCH_TOKENS,
        max_seqs=_BATCH_ROWS,
        epochs=min(max(round(min(wanted, affordable)), 3), 20),
        learning_rate=_by_width(model, 5e-5, power=2),
        lora_learning_rate=1e-3,
        gradient_clip=round(_BATCH_ROWS * labels_per_row),
        best_epoch_measure=measure,
        rate_factors={} if "output/W" in model.variables else head,
    )


def _decoder_training(data: TrainingData, learning_rate: float) -> Training:
    rows = _BATCH_ROWS // 2
    return Training(
        batch_size=_BATCH_TOKENS,
        max_seqs=rows,
        epochs=3,
        learning_rate=learning_rate,
        lora_learning_rate=1e-3,
        gradient_clip=min(round(rows * float(data.lengths["classes"].mean())), _BATCH_TOKENS),
    )


def _by_width(model: PretrainedModel, rate: float, *, power: int) -> float:
    """Scale the learning rate for a width of 768 to the model's. Narrower models take higher rates."""
    width = model.weights.shapes["embedding/W"][1]
    return float(f"{min(rate * (768 / width) ** power, 5e-4):.1g}")
