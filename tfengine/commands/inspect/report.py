"""Format the reports of `tfengine inspect` as text."""

import json
import math
from collections.abc import Iterable, Sequence

from tfengine.commands.inspect.checkpoints import CheckpointReport
from tfengine.commands.inspect.datasets import DatasetReport, Key, Labels, Lengths
from tfengine.commands.inspect.ranks import RankShare
from tfengine.commands.inspect.statistics import Statistics
from tfengine.tables import format_table

_BAR_WIDTH, _MAX_LISTED, _SAMPLE_WIDTH = 40, 8, 100

_RANKS_OF = {
    "train": "as in tfengine train, which copes with unequal numbers of batches. For PyTorch's, add --pytorch",
    "pytorch": "as in PyTorch, where BatchDataset gives all ranks the same number of batches",
}


def format_checkpoint(report: CheckpointReport) -> str:
    rows = [["variable", "shape", "dtype", "size", "mean", "std", "min", "max", ""]]
    for variable in report.variables:
        shape = str(list(variable.shape))
        rows.append([variable.name, shape, variable.dtype, f"{variable.size:,}", *_statistics_cells(variable.values)])
    totals = f"{len(report.variables)} variables, {report.parameters:,} parameters, {report.bytes / 1e6:,.2f} MB"
    return "\n".join(
        [f"{report.checkpoint}: step {report.step:,}, {totals}", *format_table(rows, right=range(3, len(rows[0])))]
    )


def format_datasets(reports: Sequence[DatasetReport]) -> str:
    train = next((report for report in reports if report.name == "train" and report.is_whole), None)
    return "\n\n".join("\n".join(_dataset_lines(report, train)) for report in reports)


def _dataset_lines(report: DatasetReport, train: DatasetReport | None) -> Iterable[str]:
    """Yield the lines for one dataset. Its labels are compared with those of `train`."""
    count = f"{'' if report.is_whole else 'the first '}{report.sequences:,} sequences"
    yield f'dataset "{report.name}" ({report.dataset_class}): {count}'
    for name, key in report.keys.items():
        yield f'\n  key "{name}": [{", ".join(str(size or "T") for size in key.shape)}] {key.dtype}'
        yield from (f"    {line}" for line in _key_lines(key, train.keys.get(name) if train else None))
    if report.samples:
        yield ""
    for sample in report.samples:
        yield f'  sample "{sample.tag}"'
        for name, text in sample.keys.items():
            shortened = f"{text[:_SAMPLE_WIDTH]} ..." if len(text) > _SAMPLE_WIDTH else text
            yield f"    {name}: {shortened}".replace("\n", "\\n")
    if report.padding:
        yield "\n  padding with " + ", ".join(f"{name} {value}" for name, value in report.batching.items())
        rows = [["seq_ordering", "batches", *report.padding[0].shares, ""]]
        for entry in report.padding:
            shares = [f"{share:.1%}" for share in entry.shares.values()]
            rows.append([entry.ordering, f"{entry.batches:,}", *shares, "in use" if entry.is_configured else ""])
        yield from (f"    {line}" for line in format_table(rows, right=range(1, len(rows[0]))))
    if report.ranks_of:
        yield f"\n  ranks in epoch 1, {_RANKS_OF[report.ranks_of]}"
        yield from (f"    {line}" for line in _rank_lines(report.ranks))
    if report.warnings:
        yield ""
    for message in report.warnings:
        yield "  warning: " + message.removeprefix(f'dataset "{report.name}": ')


def _rank_lines(shares: Sequence[RankShare]) -> Iterable[str]:
    keys = list(shares[0].frames)
    rows = [["rank", "sequences", "batches", *(title for key in keys for title in (f"{key} frames", "padding"))]]
    for share in shares:
        cells = [cell for key in keys for cell in (f"{share.frames[key]:,}", f"{share.padding[key]:.1%}")]
        rows.append([str(share.rank), f"{share.sequences:,}", f"{share.batches:,}", *cells])
    return format_table(rows, right=range(len(rows[0])))


def _key_lines(key: Key, in_train: Key | None) -> Iterable[str]:
    if key.lengths:
        yield from _length_lines(key.lengths)
    if key.labels:
        yield from _label_lines(key.labels, in_train.labels if in_train else None)
    if key.values:
        mean, std, minimum, maximum, warning = _statistics_cells(key.values)
        line = f"values: mean {mean}, std {std}, from {minimum} to {maximum}"
        yield f"{line}, {warning}" if warning else line


def _length_lines(lengths: Lengths) -> Iterable[str]:
    middle = f"median {lengths.median:g}, mean {lengths.mean:.1f}"
    yield f"lengths: {lengths.least:,} to {lengths.greatest:,}, {middle}, {lengths.total:,} in all"
    most = max(count for *_, count in lengths.histogram)
    rows = [[str(low) if low == high else f"{low}-{high}", f"{count:,}"] for low, high, count in lengths.histogram]
    for line, (*_, count) in zip(format_table(rows, right=(0, 1)), lengths.histogram, strict=True):
        yield f"  {line} {'#' * math.ceil(count * _BAR_WIDTH / most)}".rstrip()


def _label_lines(labels: Labels, in_train: Labels | None) -> Iterable[str]:
    """Yield the vocabulary's coverage, and the labels that are frequent, rare, unused or missing in training."""
    used = len(labels.counts)
    yield (
        f"labels: {used:,} of {labels.size:,} occur ({used / labels.size:.1%})" if labels.size else f"labels: {used:,}"
    )
    counted = [f"{_quoted(name)} {count:,}" for name, count in labels.counts.items()]
    new = [name for name in labels.counts if name not in in_train.counts] if in_train else []
    lists = {
        "most often": counted[:_MAX_LISTED],
        "least often": counted[_MAX_LISTED:][::-1][:_MAX_LISTED],
        "never": list(map(_quoted, labels.unused)),
        "not in train": list(map(_quoted, new)),
    }
    for title, items in lists.items():
        if items:
            more = f" and {len(items) - _MAX_LISTED:,} more" if len(items) > _MAX_LISTED else ""
            yield f"  {title}: {', '.join(items[:_MAX_LISTED])}{more}"


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def _statistics_cells(values: Statistics) -> list[str]:
    """Return the mean, standard deviation, minimum and maximum as text, and a warning about non-finite values."""
    numbers = (values.mean, values.deviation, values.least, values.greatest)
    warning = f"{values.not_finite:,} NOT FINITE" if values.not_finite else ""
    return [*("-" if number is None else f"{number:.4g}" for number in numbers), warning]
