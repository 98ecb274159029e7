"""Compare an export with tfengine's own results, on a batch of one sequence and on a padded batch of three."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfengine.data.ragged import Array, Seq
from tfengine.errors import UserError
from tfengine.inference.inference_model import InferenceModel, Outputs
from tfengine.inference.raw_inputs import pad_batch, readable_datasets
from tfengine.network.protocol.capabilities import LimitsPositions
from tfengine.tensor import Tensor

log = logging.getLogger(__name__)
TOLERANCE = 1e-3
"""The largest relative difference allowed, or absolute below 1. Other kernels sum in another order."""
LENGTHS = (37, 64, 29, 50)
Run = Callable[[Mapping[str, Array]], Outputs]
SampleBatch = tuple[Mapping[str, Array], Sequence[Seq]]
"""The padded inputs of an export, and the same sequences as the engine takes them."""


class MismatchError(UserError):
    """An export's results differ from tfengine's."""


def in_two_batches(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[:1], items[1:]]


def sample_batches(reference: InferenceModel) -> Iterator[SampleBatch]:
    for seqs in in_two_batches(sample_seqs(reference)):
        yield pad_batch(seqs, reference.head.plan.extern_data), seqs


def sample_seqs(reference: InferenceModel) -> list[Seq]:
    """Return four sequences of the config's data or, if that is unavailable, random ones."""
    keys, extern_data = reference.head.plan.data_keys, reference.head.plan.extern_data
    for dataset in readable_datasets(reference.job):
        try:
            seqs = [dataset.read_seq(number % dataset.get_total_num_seqs()) for number in range(len(LENGTHS))]
            chosen = [{key: reference.inputs.with_context(key, np.asarray(seq[key])) for key in keys} for seq in seqs]
        except (UserError, LookupError, NotImplementedError, ZeroDivisionError) as error:
            log.debug(f'dataset "{dataset.name}" gives no sequences to compare on: {error}')
            continue
        if all(x.size and x.ndim == len(extern_data[key].shape) for seq in chosen for key, x in seq.items()):
            return chosen
    random = np.random.default_rng(0)
    lengths = list(LENGTHS)
    for node in reference.head.plan.layers.values():
        layer = node.layer
        if isinstance(layer, LimitsPositions) and (limit := layer.position_limit(node.plan)):
            lengths = [min(length, limit) for length in lengths]
    return [{key: _random_values(extern_data[key], length, random) for key in keys} for length in lengths]


def _random_values(x: Tensor, length: int, random: np.random.Generator) -> Array:
    """Return a random sequence that fits `x`, with `length` on each dynamic axis."""
    shape = [size or length for size in x.shape]
    if x.dtype == "string":
        return np.full(shape, "text", object)
    if x.dtype.startswith("float"):
        return np.asarray(random.normal(size=shape), x.dtype)
    num_values = x.dim if x.sparse and x.dim else 2
    return np.asarray(random.integers(num_values, size=shape), x.dtype)


@dataclass
class Comparison:
    """Compares an export with the `reference` model, and collects the shapes tried and the largest difference."""

    reference: InferenceModel
    shapes: list[dict[str, list[int]]] = field(default_factory=list)
    difference: float = 0.0

    def check(self, run: Run, batches: Iterable[SampleBatch] | None = None) -> None:
        """Compare on `batches`, by default of sample sequences. `run` computes the export's outputs from its inputs."""
        for batch, seqs in batches or sample_batches(self.reference):
            self.check_batch(run, batch, self.expected(seqs))

    def expected(self, seqs: Sequence[Seq]) -> Outputs:
        return self.reference.run(seqs, [f"sample {number + 1}" for number in range(len(seqs))])

    def check_batch(self, run: Run, batch: Mapping[str, Array], expected: Outputs) -> None:
        """Raise `MismatchError` unless `run` returns what is `expected` for the export's inputs `batch`."""
        found, size = run(batch), len(next(iter(batch.values())))
        for name in found:
            if problem := self._problem(name, found, expected):
                raise MismatchError(
                    f'the export\'s "{name}" {problem} for a batch of {size}, so nothing was written. '
                    "Choose another --format, or replace layers that sample random numbers or keep a state."
                )
        self.shapes.append({name: list(x.shape) for name, x in batch.items() if not name.endswith("_seq_lens")})

    def _problem(self, name: str, found: Outputs, expected: Outputs) -> str | None:
        """Return how the output `name` differs from the expected one, or None if it agrees."""
        if name == "text":
            return self._text_problem(found)
        values, wanted = found[name], expected[name]
        if values.shape != wanted.shape:
            return f"has the shape {list(values.shape)} where the engine's has {list(wanted.shape)}"
        if name == "labels" and self.reference.head.kind in ("tagger", "classifier"):  # two classes may tie
            values, wanted = (np.take_along_axis(expected["output"], x[..., None], -1) for x in (values, wanted))
        if wanted.dtype.kind != "f":
            return None if np.array_equal(values, wanted) else "differs from the engine's"
        if np.isnan(wanted).any():
            return "holds NaN, as the engine's does,"
        differs = values != wanted
        difference = float(np.max(abs(values[differs] - wanted[differs]) / abs(wanted[differs]).clip(1), initial=0))
        self.difference = max(self.difference, difference)
        return None if difference <= TOLERANCE else f"differs from the engine's by {difference:.2g}"

    def _text_problem(self, found: Outputs) -> str | None:
        """Return how the exported "text" differs from the spelling of the exported labels, or None."""

        def plain(text: str) -> list[str]:
            """Split into words, without the replacement characters, which decoders insert differently."""
            return text.replace("\ufffd", "").split()

        for row, text in enumerate(found["text"]):
            labels = found["labels"][row]
            wanted = self.reference.spell(labels[: found["labels_seq_lens"][row]] if labels.ndim else labels)
            if plain(text.decode()) != plain(wanted):
                return f"is {text.decode()!r} where the engine's is {wanted!r}"
        return None
