"""The trained model of the Python API."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np

from tfengine.errors import UserError
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.named_inputs import NamedInput
from tfengine.inference.predictions import PredictOptions, predict_each
from tfengine.inference.speech.aligning import TranscriptAligner
from tfengine.options import check_option
from tfengine.runtime.job import Job


class Predictor:
    """A trained model, as :func:`tfengine.load` returns it.

    Each model has a graph and a session of its own. :meth:`close`, or the end of a ``with`` block, frees its memory at
    once; otherwise the garbage collector does.
    """

    def __init__(self, job: Job, config_imports: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        self._trained = InferenceModel(job)
        self._config_imports = config_imports  # the config's functions may import modules while predicting

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tfengine model: {self._trained.head.kind}, {self._trained.start.prefix or 'not trained'}>"

    def close(self) -> None:
        """Free the model's memory. It cannot predict afterwards. Closing it again has no effect."""
        self._trained.close()

    def predict(
        self, inputs: Any, *, details: bool = False, nbest: int | None = None, window: float | None = None
    ) -> Any:
        """Return the result for one input, or a list of results for a list of inputs.

        Inputs are batched, and each gets the result that it would get alone.

        :param inputs: One input or a list of them. An input is the path of a recording or of a ``.npy`` file, a text, a
            recording as ``(samples, sample_rate)``, or an array of features or labels, without a batch axis. For a
            network that reads several data keys, it is a dict with one of these for each key.
        :param details: If true, each result is a dict as from ``tfengine predict --json``, with the plain result as
            ``"result"``. By the kind of model it has ``"words"`` with their times, ``"hypotheses"`` or
            ``"probabilities"``.
        :param nbest: With ``details``, the number of hypotheses or classes to give.
        :param window: The most seconds of a recording to run at once, by default 30.
        :return: Text for a CTC model, a search, a tagger or a classifier; the log probability of the input for a
            language model; and for any other network its output, as a NumPy array without padding.
        :raises tfengine.errors.UserError: If an input is empty, unreadable or of the wrong kind, or after ``close``.
        """
        if not self._trained.close.alive:
            raise UserError("this model is closed. Load it again.")
        is_recording = isinstance(inputs, tuple) and inputs and not isinstance(inputs[-1], str | os.PathLike | tuple)
        is_one = is_recording or isinstance(inputs, str | Mapping | np.ndarray) or not isinstance(inputs, Iterable)
        items = [inputs] if is_one else list(inputs)
        with self._config_imports():
            found = list(
                predict_each(self._trained, items, PredictOptions(details=details, nbest=nbest, window=window))
            )
        chosen = found if details else [entry["result"] for entry in found]
        return chosen[0] if is_one else chosen

    def align(self, recording: Any, text: str, *, window: float | None = None) -> list[dict[str, Any]]:
        """Return the words of a known transcript, each with ``"word"``, ``"start"``, ``"end"`` and ``"confidence"``.

        :param recording: A path, or ``(samples, sample_rate)``.
        :param window: As for :meth:`predict`.
        :raises tfengine.errors.UserError: If this is no CTC model of recordings, or the text is too long for the audio.
        """
        if not self._trained.close.alive:
            raise UserError("this model is closed. Load it again.")
        item = NamedInput(NamedInput.of(recording, 0).name, lambda: (recording, check_option("text", text, str)))
        with self._config_imports():
            aligner = self._trained.once("aligner", lambda: TranscriptAligner(self._trained))
            (result,) = aligner.try_each([item], PredictOptions(window=window).window)
        if isinstance(result, UserError):
            raise result
        return result["words"]
