"""Run `tfengine predict` or `tfengine align`. Results keep the order of the inputs, and a bad input stops no other."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from tfengine.commands.predict.inputs import Input
from tfengine.commands.predict.outputs import OutputOptions, TimedOutput, opened
from tfengine.commands.predict.sources import STDIN, SourceOptions, Sources
from tfengine.errors import DataError, OptionError, UserError
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.named_inputs import NamedInput
from tfengine.inference.predictions import Details, PredictOptions, try_each
from tfengine.inference.speech.aligning import TranscriptAligner
from tfengine.inference.speech.transcription import Transcriber
from tfengine.progress import Progress
from tfengine.runner.jobs import run_inference_command
from tfengine.runtime.job import Job

_Run = Callable[..., Iterator[Details | UserError]]
"""Takes named inputs and the keyword `advance`, and yields the result or the error of each."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the command line asks for."""

    aligns: bool
    arguments: Sequence[str]
    sources: SourceOptions
    output: OutputOptions
    nbest: int | None
    window: float | None
    report: Callable[[UserError], None]
    """Shows the error of one input."""


def predict(path: str, overrides: dict[str, str], request: Request) -> tuple[int, int]:
    """Write the results, and return the numbers of failed inputs and of all inputs."""
    try:
        options = PredictOptions(details=request.output.format != "text", nbest=request.nbest, window=request.window)
        task = functools.partial(_predict, request=request, options=options, config=path)
        return run_inference_command(path, overrides, "align" if request.aligns else "predict", task)
    except OptionError as error:
        if error.option not in ("nbest", "window"):
            raise
        raise UserError(f"--{error.option}: {error.problem}") from None


def _predict(job: Job, request: Request, options: PredictOptions, config: str) -> tuple[int, int]:
    trained, output = InferenceModel(job, with_lm=not request.aligns), request.output
    run: _Run = functools.partial(try_each, trained, options=options)
    if request.aligns:
        run = functools.partial(TranscriptAligner(trained).try_each, window=options.window)
    elif output.is_timed and not (Transcriber.applies_to(trained) and Transcriber.of(trained).has_times):
        raise UserError(f"{output.format} needs the times of words, which CTC models of recordings and Whisper give.")
    sources = Sources(trained, request.sources, with_transcripts=request.aligns)
    read = [
        None if argument == STDIN and not request.sources.are_texts else sources.read(argument)
        for argument in request.arguments
    ]
    sources.check_all_options_were_used()
    known = [one for inputs in read for one in inputs or ()]
    groups: Iterable[list[Input]] = [known]
    if None in read:
        groups = (group for inputs in read for group in (sources.read_stdin() if inputs is None else [inputs]))
    read_files = [config, *filter(os.path.isfile, request.arguments), *(one.file for one in known if one.file)]
    timed = None
    if output.is_timed:  # the names of the recordings depend on all of them
        groups = [[one for group in groups for one in group]]
        timed = TimedOutput(output, groups[0], read_files)
    failed = total = 0
    with nullcontext() if timed and timed.fills_folder else opened(output, read_files) as write:
        for source, result in _results(groups, run, "align" if request.aligns else "predict"):
            if timed and isinstance(result, dict) and "words" not in result:
                result = DataError(
                    f"{source.item.name}: is no recording, so its words have no times. Give a recording."
                )
            total += 1
            if isinstance(result, UserError):
                failed += 1
                request.report(result)
            if timed:
                timed.add(source, None if isinstance(result, UserError) else result, write)
            elif write and (isinstance(result, dict) or source.is_line or output.format == "json"):
                write(output.as_line(_record(source, result)) + "\n")
        if output.path and failed == total > 0:
            raise UserError(f"no input has a result, so {output.path} is not written.")
    return failed, total


def _results(groups: Iterable[list[Input]], run: _Run, title: str) -> Iterator[tuple[Input, Details | UserError]]:
    """Yield each input with its result. A blank line among texts has an empty one."""
    for group in groups:
        items: list[NamedInput] = [one.item for one in group if not one.is_blank]
        with Progress(title, unit="inputs") as progress:
            results = run(items, advance=_counter(progress, len(items)))
            for one in group:
                yield one, {"result": ""} if one.is_blank else next(results)


def _counter(progress: Progress, total: int) -> Callable[[float], None]:
    """Return a function that adds a share of one input to the progress."""
    done = 0.0

    def advance(share: float) -> None:
        nonlocal done
        done += share
        progress.update(done / total, done, None)

    return advance


def _record(source: Input, result: Details | UserError) -> dict[str, Any]:
    about = {"input": source.shown, **({"tag": source.tag} if source.tag else {})}
    return about | ({"result": None, "error": str(result)} if isinstance(result, UserError) else result)
