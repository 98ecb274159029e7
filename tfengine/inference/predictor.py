"""The trained model of the Python API."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np

from tfengine.errors import UserError
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.predictions import predict_each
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

    def predict(self, inputs: Any, *, details: bool = False) -> Any:
        """Return the result for one input, or a list of results for a list of inputs.

        Inputs are batched, and each gets the result that it would get alone.

        :param inputs: One input or a list of them. An input is the path of a recording or of a ``.npy`` file, a text, a
            recording as ``(samples, sample_rate)``, or an array of features or labels, without a batch axis. For a
            network that reads several data keys, it is a dict with one of these for each key.
        :param details: If true, each result is a dict with the plain result as ``"result"``. A classifier adds its
            ``"score"``, a beam search its ``"hypotheses"`` (each with ``"text"`` and ``"score"``), and a language
            model the number of ``"labels"`` and the ``"perplexity"``.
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
            found = list(predict_each(self._trained, items))
        chosen = found if details else [entry["result"] for entry in found]
        return chosen[0] if is_one else chosen
