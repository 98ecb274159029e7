"""The choices of `tfengine init --from` for the tasks of speech models."""

from typing import Any, ClassVar, final

from tfengine.commands.init.pretrained.task_setup import TaskSetup, Training, TrainingData, steps_per_epoch
from tfengine.errors import UserError
from tfengine.pretrained import PretrainedModel

_BATCH_ROWS = 8
_UNPADDED_SHARE = 0.9
_TRANSCRIPTION_FRAMES = 2_100_000
"""The input frames that two cores train whisper-tiny on in under half an hour."""
_DECODER_RATE_FACTOR = 0.4
"""At the encoder's learning rate, the decoder learns a small corpus by heart, and forgets its language."""
_CTC_STEPS, _CTC_BATCH_SECONDS = 1000, 24


@final
class TranscriptionSetup(TaskSetup):
    """From a recording to its text or its translation, by an encoder and a decoder."""

    tasks = ("transcribe", "translate")
    kinds = ("transformer", "attention")
    reads_audio = True
    variables: ClassVar[dict[str, Any]] = {"beam_size": 1, "pad": True}
    example = "tfengine predict {config} a.wav"

    def check(self, model: PretrainedModel, *, has_data: bool) -> None:
        if has_data and "loss" not in model.blueprint.network["output_beam"]["unit"]["prob"]:
            raise UserError(f"{model.files.name}: has to be told the language of the data. Pass --language CODE.")

    def training(self, model: PretrainedModel, data: TrainingData) -> Training:
        summary, padded = data.summary, float(data.lengths["data"].sum())
        frames = _UNPADDED_SHARE * float(summary.lengths["data"].sum()) + (1 - _UNPADDED_SHARE) * padded
        frames += padded * summary.num_dev / summary.num_train / 3  # dev needs no backward pass
        width = model.weights.shapes["embedding/W"][1]
        return Training(
            batch_size=5000,  # a padded recording has 3000 frames, so none makes its neighbours as long
            max_seqs=_BATCH_ROWS,
            epochs=min(max(round(_TRANSCRIPTION_FRAMES / frames), 3), 15),
            learning_rate=float(f"{min(5e-5 * (384 / width) ** 1.5, 5e-4):.1g}"),
            lora_learning_rate=5e-4,
            gradient_clip=_labels_per_batch(data),
            best_epoch_measure="dev_error",
            loads_best_epoch=False,  # an earlier one may repeat its text, which the token error does not show
            rate_factors={"output_beam": _DECODER_RATE_FACTOR},
            lines=[
                'frozen_layers = ["embedding"]',
                'columns["data"]["audio"] |= {"spec_augment": True, "speed_perturbation": True}',
                "if pad:  # Padding takes most of the time. A few padded recordings keep the model used to it.",
                f'    columns["data"]["audio"]["unpadded_share"] = {_UNPADDED_SHARE}',
            ],
        )


@final
class CtcSetup(TaskSetup):
    """From a recording to its characters, by an encoder alone."""

    tasks = kinds = ("ctc",)
    reads_audio = True
    example = "tfengine predict {config} a.wav"

    def training(self, model: PretrainedModel, data: TrainingData) -> Training:
        batch_size = _CTC_BATCH_SECONDS * model.blueprint.columns["data"]["audio"]["sample_rate"]
        has_new_head = any(link.is_new for link in model.blueprint.links)
        return Training(
            batch_size=batch_size,
            max_seqs=_BATCH_ROWS,
            epochs=min(max(round(_CTC_STEPS / steps_per_epoch(data, batch_size, _BATCH_ROWS)), 3), 20),
            learning_rate=1e-4 if has_new_head else 3e-5,
            lora_learning_rate=1e-3,
            gradient_clip=_labels_per_batch(data),
            best_epoch_measure="dev_error",
            lines=['frozen_layers = ["features*"]  # the convolutions over the samples'],
        )


def _labels_per_batch(data: TrainingData) -> int:
    return max(round(_BATCH_ROWS * float(data.lengths["classes"].mean())), 1)
