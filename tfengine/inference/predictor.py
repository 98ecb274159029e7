"""The trained model of the Python API."""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Self

from tfengine.errors import DataError
from tfengine.inference.batching import Done
from tfengine.inference.generation import GenerationOptions, Generator
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.layer_outputs import LayerOutput, layer_names
from tfengine.inference.named_inputs import NamedInput
from tfengine.inference.predictions import PredictOptions, predict_each
from tfengine.inference.python_inputs import PythonInputs
from tfengine.inference.scoring import Scorer
from tfengine.inference.speech.aligning import TranscriptAligner
from tfengine.options import check_option, parse_options
from tfengine.runtime.job import Job


class Predictor:
    """A trained model, as :func:`tfengine.load` returns it.

    Each model has a graph and a session of its own. :meth:`close`, or the end of a ``with`` block, frees its memory at
    once; otherwise the garbage collector does. Calls from several threads take turns. Each method raises
    :class:`tfengine.errors.UserError` for bad input, and after ``close``.
    """

    def __init__(self, job: Job, config_imports: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        # Layers are planned after the config's own classes have left the shared registry.
        registry = replace(job.registry, layers=dict(job.registry.layers), losses=dict(job.registry.losses))
        self._trained = InferenceModel(replace(job, registry=registry))
        self._config_imports = config_imports  # the config's functions may import modules while predicting

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tfengine model: {self._trained.head.kind}, {self._trained.start.prefix or 'not trained'}>"

    def close(self) -> None:
        """Free the model's memory, once no call is running. Closing it again has no effect."""
        self._trained.close()

    def predict(
        self, inputs: Any, *, details: bool = False, nbest: int | None = None, window: float | None = None
    ) -> Any:
        """Return the result for one input, or a list of results for many.

        Inputs are batched, and each gets the result that it would get alone.

        :param inputs: An input is the path of a recording or of a ``.npy`` file, a text, a recording as
            ``(samples, sample_rate)``, or an array of features or labels. For a network that reads several data keys,
            it is a dict with one of these for each key. Many inputs are a list, an array with one axis more, a dict of
            those, a data frame or a Hugging Face dataset. A model of text reads no files of texts, and refuses a
            ``Path``.
        :param details: If true, each result is a dict as from ``tfengine predict --json``, with the plain result as
            ``"result"``. By the kind of model it has ``"words"`` with their times, ``"hypotheses"`` or
            ``"probabilities"``.
        :param nbest: With ``details``, the number of hypotheses or classes to give.
        :param window: The most seconds of a recording to run at once, by default 30.
        :return: A class, a text or a list of labels, of the type that the training data had; the log probability of the
            input for a language model; and for any other network its output, without padding.
        """
        options = parse_options(PredictOptions, {"details": bool(details), "nbest": nbest, "window": window})
        with self._in_use() as trained:
            items, is_one = PythonInputs(trained).split(inputs)
            found = [entry if details else entry["result"] for entry in predict_each(trained, items, options)]
        return found[0] if is_one else found

    def align(self, recording: Any, text: str, *, window: float | None = None) -> list[dict[str, Any]]:
        """Return the words of a known transcript, each with ``"word"``, ``"start"``, ``"end"`` and ``"confidence"``.

        This needs a CTC model of recordings.

        :param recording: A path, or ``(samples, sample_rate)``.
        :param window: As for :meth:`predict`.
        """
        with self._in_use() as trained:
            aligner = trained.once("aligner", lambda: TranscriptAligner(trained))
            pair = PythonInputs(trained).main_value(recording), check_option("text", text, str)
            item = NamedInput(NamedInput.of(recording, 0).name, lambda: pair)
            (result,) = aligner.try_each([item], PredictOptions(window=window).window)
        return Done(0, result).unwrap()["words"]

    def evaluate(self, data: Any = "dev") -> dict[str, Any]:
        """Return the losses and the task's measures on some data, with the weights that were loaded.

        :param data: The name of one of the config's datasets, the path of a manifest or an HDF file, or data in memory
            such as ``(X, y)``.
        :return: ``"score"`` and ``"error"``, with the layer's name after them if several layers have a loss, and what
            ``tfengine eval --json`` gives for the task, such as ``"accuracy"``, ``"wer"`` or ``"perplexity"``.
        """
        with self._in_use() as trained:
            return trained.once("scorer", lambda: Scorer(trained)).score(data)

    def generate(
        self,
        prompt: str | os.PathLike[str] = "",
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        no_repeat_ngram: int | None = None,
        seed: int | None = None,
        count: int | None = None,
    ) -> str | list[str]:
        """Continue a prompt with a language model, or answer it with an encoder and a decoder.

        The options are those of ``tfengine generate``.

        :return: One text or, if ``count`` is given, a list of so many.
        """
        given = {"max_tokens": max_tokens, "temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        given |= {"no_repeat_ngram": no_repeat_ngram, "count": 1 if count is None else count}
        options = parse_options(GenerationOptions, given)
        if not isinstance(prompt, str | os.PathLike):
            raise DataError(f"found a {type(prompt).__name__} as the prompt. Give one text or path.")
        with self._in_use() as trained:
            is_input = trained.head.kind != "language model" or not isinstance(prompt, str)
            text = PythonInputs(trained).main_value(prompt) if is_input and prompt else os.fspath(prompt)
            texts = list(trained.once("generator", lambda: Generator(trained)).generate(text, options))
        return texts[0] if count is None else texts

    @property
    def layers(self) -> list[str]:
        """The names of the network's layers. One in a loop or a sub-network has a path, as ``"decoder/state"``."""
        return layer_names(self._trained)

    def layer_output(self, layer: str, inputs: Any) -> Any:
        """Return a layer's output for one input, or a list of outputs for many.

        :param layer: One of :attr:`layers`. ``"NAME:weights"`` gives the weights of a multi-head attention.
        :param inputs: As for :meth:`predict`. A decoder is fed the target if an input is a dict that has it, and
            otherwise its best hypothesis.
        :return: A NumPy array without padding, with the steps of a loop and other time axes first, and features last.
        """
        name = check_option("layer", layer, str)
        with self._in_use() as trained:
            output = trained.once(f"layer {name}", lambda: LayerOutput(trained, name))
            items, is_one = PythonInputs(trained).split(inputs, also=output.keys)
            found = output.compute(items)
        return found[0] if is_one else found

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[InferenceModel]:
        with self._trained.in_use(), self._config_imports():
            yield self._trained
